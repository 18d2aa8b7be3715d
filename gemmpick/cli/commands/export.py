from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gemmpick.core.errors import InputError
from gemmpick.core.key import DENSE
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
    operation: Annotated[
        str, typer.Option(help="Whose installed selector to write, such as experts.")
    ] = DENSE,
    prefix: Annotated[
        str | None, typer.Option(help="What the C names start with. Default: gemmpick.")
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
    from gemmpick.kernels import operation_named
    from gemmpick.selector import installed, load
    from gemmpick.selector.export import c, c_header, python_module

    if prefix is not None:
        if to is not Language.c:
            raise InputError("--prefix is for C: a Python module has a namespace of its own")
        c.check_prefix(prefix)
    picker = load(selector) if selector else installed.of_operation(operation_named(operation).name)
    check_destination("--out", out, [selector])
    try:
        serving, card = picker.matching(gpu)
    except LookupError as error:
        raise InputError(f"{error}: choose a card with --gpu, or a file with --selector") from None
    file = _compacted(serving.file) if compact else serving.file
    if to is Language.c:
        source = c_header(file, card, prefix or c.DEFAULT_PREFIX)
    else:
        source = python_module(file, card)
    with replacing(out) as draft:
        draft.write_text(source, encoding="utf-8")
    remarks.print(f"Wrote {out}: {len(file.instances)} instances, for {card.name}.")


def _compacted(file: "SelectorFile") -> "SelectorFile":
    from gemmpick import extras
    from gemmpick.cli.output import remarks

    if file.nearest:
        raise InputError("--compact needs a model or a tree: this selector copies listed winners")
    if not file.models:
        return file._replace(measured={})
    extras.require("train")
    from gemmpick.models.settings import TrainingSettings
    from gemmpick.models.tree.compacting import compacted

    remarks.print("Distilling a tree from the model, which can take a few minutes ...")
    return compacted(file, TrainingSettings())
