from pathlib import Path
from typing import Annotated

from typer import Option

from gemmpick import experiments
from gemmpick.cli.options import Card, ModelName, OperationName, TrackingUri
from gemmpick.cli.output import results
from gemmpick.kernels import DENSE


def command(
    gpu: Card = None,
    version: Annotated[
        int | None, Option(min=1, max=2**31 - 1, help="Default: the champion.")
    ] = None,
    out: Annotated[Path | None, Option(help="Write this file, and install nothing.")] = None,
    tracking_uri: TrackingUri = None,
    name: ModelName = None,
    operation: OperationName = DENSE,
) -> None:
    """Install a selector from MLflow's model registry.

    Example: gemmpick fetch --gpu H200 --tracking-uri http://localhost:5000
    """
    got = experiments.fetch(**locals())
    verb = "Wrote" if out else "Installed"
    results.print(f"{verb} version {got.version} of {got.name}: {got.path}")
