from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gemmpick.core.errors import InputError
from gemmpick.files import check_destination, replacing

if TYPE_CHECKING:
    from gemmpick.selector.file import SelectorFile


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
    compact: Annotated[
        bool,
        typer.Option("--compact", help="Write one tree in place of the model and the winners."),
    ] = False,
) -> None:
    """Write a selector as one source file with no dependencies.

    Example: gemmpick export --to c --out gemmpick.h
    """
    from gemmpick.cli.output import remarks
    from gemmpick.selector import Selector, load
    from gemmpick.selector.export import c_header, python_module
    from gemmpick.selector.installed import INSTALLED
    from gemmpick.selector.tables import Tables

    picker = load(selector) if selector else INSTALLED
    check_destination("--out", out, [selector])
    try:
        if isinstance(picker, Selector) and picker.file.keys:
            if gpu:
                raise InputError("a selector of keys serves only its own card: leave out --gpu")
            tables, card = picker.tables, picker.file.gpu
        else:
            tables, card = picker.matching(gpu)
    except LookupError as error:
        raise InputError(f"{error}: choose a card with --gpu, or a file with --selector") from None
    if compact:
        tables = Tables(_compacted(tables.file))
    source = (c_header if to is Language.c else python_module)(tables, card)
    with replacing(out) as draft:
        draft.write_text(source, encoding="utf-8")
    remarks.print(f"Wrote {out}: {len(tables.file.instances)} instances, for {card.name}.")


def _compacted(file: "SelectorFile") -> "SelectorFile":
    from gemmpick import extras
    from gemmpick.cli.output import remarks

    if file.keys:
        raise InputError("--compact is for dense GEMM: leave it out for a selector of keys")
    if file.nearest:
        raise InputError("--compact needs a model or a tree: this selector copies listed winners")
    if not file.models:
        return file._replace(measured={})
    extras.require("train")
    from gemmpick.experiments.compacting import compacted
    from gemmpick.models.settings import TrainingSettings

    remarks.print("Distilling a tree from the model, which can take a few minutes ...")
    return compacted(file, TrainingSettings())
