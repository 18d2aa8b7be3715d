from gemmpick import experiments
from gemmpick.cli.options import Card, ModelName, OperationName, TrackingUri
from gemmpick.cli.output import results
from gemmpick.kernels import DENSE


def command(
    gpu: Card = None,
    tracking_uri: TrackingUri = None,
    name: ModelName = None,
    operation: OperationName = DENSE,
) -> None:
    """Make the previous champion the champion again, and install it.

    Example: gemmpick rollback --gpu H200
    """
    now = experiments.rollback(gpu=gpu, tracking_uri=tracking_uri, name=name, operation=operation)
    if now.version:
        where = f": {now.path}" if now.path else "."
        results.print(f"Version {now.version} of {now.name} is the champion again{where}")
        return
    results.print(f"That was the first champion of {now.name}: now it has none.")
    if now.path:
        results.print("It is uninstalled, and picks are as shipped.")
