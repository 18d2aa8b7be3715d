"""The option of the commands that run gemmpick's own kernels, or install selectors for them."""

from typing import Annotated

from typer import Option

from gemmpick.kernels import OPERATIONS

OperationName = Annotated[str, Option(metavar="NAME", help=f"One of {', '.join(OPERATIONS)}.")]
