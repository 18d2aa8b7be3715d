from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from gemmpick.files import check_destination, replacing
from gemmpick.problem import InputError


class Language(StrEnum):
    python = "python"
    c = "c"


def command(
    to: Annotated[Language, typer.Option(help="A Python module, or a header for C and C++.")],
    out: Annotated[Path, typer.Option(help="The file to write.")],
    selector: Annotated[
        Path | None, typer.Option(help="A selector file. Default: the card's own.")
    ] = None,
    gpu: Annotated[
        str | None,
        typer.Option(help="The card. Default: the selector file's, or the first visible one."),
    ] = None,
) -> None:
    """Write a selector as one source file with no dependencies.

    Example: gemmpick export --to c --out gemmpick.h
    """
    from gemmpick.cli.output import remarks
    from gemmpick.selector import load
    from gemmpick.selector.export import c_header, python_module
    from gemmpick.selector.installed import INSTALLED

    picker = load(selector) if selector else INSTALLED
    check_destination("--out", out, [selector])
    try:
        tables, card = picker.matching(gpu)
    except LookupError as error:
        raise InputError(f"{error}: choose a card with --gpu, or a file with --selector") from None
    source = (c_header if to is Language.c else python_module)(tables, card)
    with replacing(out) as draft:
        draft.write_text(source, encoding="utf-8")
    remarks.print(f"Wrote {out}: {len(tables.file.instances)} instances, for {card.name}.")
