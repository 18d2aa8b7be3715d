from pathlib import Path
from typing import Annotated

from typer import Option

from gemmpick import extras
from gemmpick.cli.options import Card, ModelName, OperationName, TrackingUri
from gemmpick.cli.output import results
from gemmpick.core.errors import InputError
from gemmpick.files import check_destination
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
    extras.require("train")
    from gemmpick.experiments.tracking.registry import Registry, open_store
    from gemmpick.tune import user_selectors

    if out:
        check_destination("--out", out, ())
    registry = Registry.found(open_store(tracking_uri), gpu, name, operation)
    if not (version := version or registry.champion()):
        raise InputError(f"{registry.name} has no champion: name a version with --version")
    if not (out or registry.was_promoted(version)):
        raise InputError(
            f"version {version} of {registry.name} did not pass its audit, so it cannot be "
            "installed. --out writes it to a file"
        )
    file = registry.selector(version)
    path = user_selectors.write(file, out) if out else user_selectors.install(file)
    results.print(f"{'Wrote' if out else 'Installed'} version {version} of {registry.name}: {path}")
