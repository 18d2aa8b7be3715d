from itertools import product
from pathlib import Path
from typing import Annotated

from typer import Option

from gemmpick.cli.output import remarks
from gemmpick.core.errors import InputError
from gemmpick.extras import require


def command(
    workload: Annotated[
        list[Path] | None, Option(metavar="FILE", help="Compile this file's picks, at every M.")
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
) -> None:
    """Compile the runtime and its kernels ahead of time. Needs no GPU.

    Example: gemmpick cache --workload config.json --gpu H100
    """
    require("gpu")
    import triton

    from gemmpick.kernels.native import BuildError
    from gemmpick.runtime import caching, configure, settings, warming
    from gemmpick.selector import cards
    from gemmpick.workloads import read_workload

    if triton.knobs.runtime.interpret:
        raise InputError("nothing compiles while TRITON_INTERPRET is set")
    configure(selector=selector)
    own = [each.file.gpu for each in settings.current.selectors.values()]
    if not (card := cards.named(gpu, own) if gpu else (*own, cards.H100)[0]):
        raise InputError(f"unknown card {gpu!r}: use one of {', '.join(cards.SHORT_NAMES)}")
    layouts, dtypes = layout or ["rc"], dtype or ["bfloat16"]
    problems = []
    if workload:
        found = read_workload(workload, layout=layouts[0], dtype=dtypes[0])
        for note in found.notes:
            remarks.print(f"note: {note}")
        problems = warming.problems_in(found)
    try:
        count = caching.fill(card, problems, () if workload else product(layouts, dtypes))
    except BuildError as error:
        raise InputError(str(error)) from None
    remarks.print(
        f"The runtime and {count} kernels for the {card.name} are in {triton.knobs.cache.dir}"
    )
