"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

from gemmpick.kernels import OPERATIONS

OperationName = Annotated[str, Option(metavar="NAME", help=f"One of {', '.join(OPERATIONS)}.")]
JsonFigures = Annotated[bool, Option("--json", help="Print the figures as JSON.")]
ExcludedWorkloads = Annotated[
    list[Path] | None, Option(metavar="FILE", help="Sample no shape of this workload.")
]
ReportPath = Annotated[
    Path | None,
    Option("--report", metavar="FILE.html", help="Write a page of charts and tables too."),
]

# Of the commands that use the model registry.
Card = Annotated[str | None, Option(help="A card, such as H200. Default: the first visible one.")]
TrackingUri = Annotated[
    str | None,
    Option(help="MLflow's store. Default: MLFLOW_TRACKING_URI, or one in the data folder."),
]
ModelName = Annotated[
    str | None, Option("--name", help="The registered model. Default: the card's own.")
]
