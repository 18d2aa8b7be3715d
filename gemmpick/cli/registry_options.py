"""The options of the commands that use the model registry."""

from typing import Annotated

from typer import Option

Card = Annotated[str | None, Option(help="A card, such as H200. Default: the first visible one.")]
TrackingUri = Annotated[
    str | None,
    Option(help="MLflow's store. Default: MLFLOW_TRACKING_URI, or one in the data folder."),
]
ModelName = Annotated[
    str | None, Option("--name", help="The registered model. Default: the card's own.")
]
