from pathlib import Path
from typing import Annotated

from typer import Argument

from gemmpick import experiments
from gemmpick.cli.options import JsonFigures, ModelName, TrackingUri
from gemmpick.cli.output import print_json, results


def command(
    selector: Annotated[Path, Argument(help="A selector file.")],
    name: ModelName = None,
    tracking_uri: TrackingUri = None,
    json: JsonFigures = False,
) -> None:
    """Put a selector into MLflow's model registry, as the champion.

    Example: gemmpick register selector.json --name serving
    """
    result = experiments.register(selector, name=name, tracking_uri=tracking_uri)
    if json:
        print_json(result.as_dict())
    else:
        results.print(
            f"Version {result.version} of {result.name} is the champion. "
            "`gemmpick fetch --name` gets it."
        )
