"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

from gemmpick.core.errors import InputError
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
SelectorPath = Annotated[
    Path | None, Option(metavar="FILE", help="A selector file. Default: the card's own.")
]
RayAddress = Annotated[
    str | None, Option(metavar="ADDRESS", help="Use this Ray cluster's GPUs: HOST:PORT or auto.")
]
RunsUri = Annotated[
    str | None,
    Option(help="MLflow's store. Default: MLFLOW_TRACKING_URI, or sqlite:///mlflow.db."),
]

# Of the commands that read a workload or a model's config.
DefaultLayout = Annotated[str, Option(help="Where a file gives none: rc, rr, cr or cc.")]
DefaultDtype = Annotated[str, Option(help="Where a file gives none.")]
Tokens = Annotated[
    str | None,
    Option(metavar="N,...", help="Tokens in one forward pass. Default: 1,8,64,512,4096."),
]
Engine = Annotated[
    str, Option(metavar="NAME", help="What runs a model's layers: transformers or vllm.")
]
OperationsEngine = Annotated[
    str | None,
    Option(metavar="NAME", help="transformers or vllm, for a model. Default: the operation's."),
]
TensorParallel = Annotated[
    int, Option(min=1, metavar="P", help="The GPUs that each layer is split over.")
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


def token_counts(option: str) -> list[int]:
    """`--tokens 1,16,512`."""
    words = option.replace(",", " ").split()
    if not words or not all(word.isdecimal() and len(word) < 20 for word in words):
        raise InputError(f"--tokens takes whole numbers such as 1,16,512, not {option!r}")
    if any(word[0] == "0" and len(word) > 1 for word in words):
        raise InputError(f"--tokens takes no thousands separators: {option!r}")
    return list(map(int, words))
