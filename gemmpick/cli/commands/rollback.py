from gemmpick import extras
from gemmpick.cli.options import Card, ModelName, OperationName, TrackingUri
from gemmpick.cli.output import results
from gemmpick.core.errors import InputError
from gemmpick.kernels import DENSE, operation_in


def command(
    gpu: Card = None,
    tracking_uri: TrackingUri = None,
    name: ModelName = None,
    operation: OperationName = DENSE,
) -> None:
    """Make the previous champion the champion again, and install it.

    Example: gemmpick rollback --gpu H200
    """
    extras.require("train")
    from gemmpick.experiments.tracking.registry import Registry, open_store
    from gemmpick.tune import user_selectors

    registry = Registry.found(open_store(tracking_uri), gpu, name, operation)
    if (champion := registry.champion()) is None:
        raise InputError(f"{registry.name} has no champion, so there is nothing to roll back")
    previous = registry.predecessor(champion)
    # Fetched first, so that a version which cannot be read changes nothing.
    file = registry.selector(previous) if previous else None
    is_installed = not previous
    if name is not None:  # a selector of another model may be installed for the same card
        current = registry.selector(champion)
        operation = operation_in(current) or DENSE
        is_installed &= user_selectors.serving(registry.gpu, operation) == current
    registry.set_champion(previous)
    if file:
        where = f": {user_selectors.install(file)}" if operation_in(file) else "."
        results.print(f"Version {previous} of {registry.name} is the champion again{where}")
        return
    results.print(f"Version {champion} was the first champion of {registry.name}: now it has none.")
    if is_installed:
        user_selectors.path_for(registry.gpu, operation).unlink(missing_ok=True)
        results.print("It is uninstalled, and picks are as shipped.")
