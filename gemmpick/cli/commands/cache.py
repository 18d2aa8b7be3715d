from pathlib import Path
from typing import Annotated

from typer import Option

from gemmpick.cli import options
from gemmpick.cli.output import remarks
from gemmpick.extras import require


def command(
    workload: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="Compile this file's or model's picks, at every M."),
    ] = None,
    layout: Annotated[
        list[str] | None, Option(help="With no workload: every kernel for this layout [rc].")
    ] = None,
    dtype: Annotated[
        list[str] | None, Option(help="With no workload: every kernel for this dtype [bfloat16].")
    ] = None,
    gpu: Annotated[
        str | None, Option(help="The card that will run them [the selector file's, or H100].")
    ] = None,
    selector: Annotated[Path | None, Option(help="A selector file [the card's own].")] = None,
    engine: options.Engine = "transformers",
    tensor_parallel: options.TensorParallel = 1,
) -> None:
    """Compile the runtime and its kernels ahead of time. Needs no GPU.

    Example: gemmpick cache --workload config.json --gpu H100
    """
    require("gpu")
    from gemmpick.runtime import caching

    kinds = layout or ["rc"], dtype or ["bfloat16"]
    for line in caching.fill(workload or [], *kinds, gpu, selector, engine, tensor_parallel):
        remarks.print(line)
