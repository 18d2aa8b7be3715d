from __future__ import annotations

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gemmpick.core.errors import InputError
from gemmpick.core.instance import VENDOR, Instance
from gemmpick.core.key import DENSE

if TYPE_CHECKING:
    from gemmpick.core.gpu import Gpu
    from gemmpick.selector import Selector

_DENSE_OPTIONS = (
    "layout",
    "dtype",
    "batch",
    "bias",
    "scale",
    "out_dtype",
    "fast_accum",
    "tf32",
    "preshuffled",
)
_NAMES_SHOWN, _REASONS_SHOWN = 3, 6


def command(
    context: typer.Context,
    problem: Annotated[
        list[str],
        typer.Argument(
            metavar="M N K | KEY=VALUE...", help="The sizes, or another operation's key."
        ),
    ],
    operation: Annotated[
        str, typer.Option(help="Whose installed selector to ask, such as experts.")
    ] = DENSE,
    layout: Annotated[str, typer.Option(help="A then B: r row-major, c column-major.")] = "rc",
    dtype: Annotated[
        str, typer.Option(help="The inputs' type, such as float16 or bf16.")
    ] = "bfloat16",
    batch: Annotated[int, typer.Option(help="Products in one call.")] = 1,
    bias: Annotated[bool, typer.Option("--bias", help="A bias is added.")] = False,
    scale: Annotated[
        str | None, typer.Option(help="none, tensor or row. Default: row for fp8, or else none.")
    ] = None,
    out_dtype: Annotated[
        str | None, typer.Option(help="C's type. Default: bfloat16 for fp8, or else the inputs'.")
    ] = None,
    fast_accum: Annotated[
        bool, typer.Option("--fast-accum", help="fp8 sums may keep fewer bits.")
    ] = False,
    tf32: Annotated[bool, typer.Option("--tf32", help="float32 may be rounded to TF32.")] = False,
    preshuffled: Annotated[
        bool, typer.Option("--preshuffled", help="B comes from gemmpick.preshuffle.")
    ] = False,
    gpu: Annotated[
        str | None, typer.Option(help="A card, such as H100. Default: the first visible one.")
    ] = None,
    selector: Annotated[
        Path | None, typer.Option(help="A selector file. Default: the card's own.")
    ] = None,
    top: Annotated[int, typer.Option(min=1, help="How many instances to rank.")] = 3,
    json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show the kernel picked for C[M,N] = A[M,K] @ B[K,N], its expected time, and why.

    Example: gemmpick pick 16 50257 768 --dtype float16 --gpu H100

    Example: gemmpick pick --operation grouped_mm rows=512 groups=8 n=4096 k=4096
    """
    from gemmpick.cli.output import print_json
    from gemmpick.kernels import operation_named
    from gemmpick.selector import installed, load
    from gemmpick.selector.picking import sized, unsized_problem
    from gemmpick.workloads.record import known_dtype

    own = load(selector) if selector else None
    picker = own or installed.of_operation(operation_named(operation).name)
    asked: Any
    if own.file.keys if own else operation != DENSE:
        _refuse_dense_options(context)
        named = dict(map(_key_and_value, problem))
        asked = _key(named, own, operation)
    else:
        unsized = unsized_problem(
            layout,
            known_dtype(dtype) or dtype,
            bias,
            scale=scale,
            out_dtype=known_dtype(out_dtype or "") or out_dtype,
            fast_accum=fast_accum,
            tf32=tf32 or dtype.lower() == "tf32",
            preshuffled=preshuffled,
        )
        asked = sized(unsized, *_sizes(problem), batch)
    try:
        serving, card = picker.answering(asked, gpu)
        ranking = serving.picks(asked, card, top)
    except LookupError as error:
        raise InputError(str(error)) from None
    (print_json if json else _print_words)(_answer(serving, asked, card, ranking))


def _sizes(words: list[str]) -> list[int]:
    try:
        m, n, k = map(int, words)
    except ValueError:
        raise typer.BadParameter(
            f"dense GEMM takes the three whole numbers M N K, not {' '.join(words)!r}. For keys, "
            "name an --operation or a --selector"
        ) from None
    return [m, n, k]


def _refuse_dense_options(context: typer.Context) -> None:
    for option in context.command.params:
        if option.name in _DENSE_OPTIONS and context.params[option.name] != option.default:
            raise InputError(f"{option.opts[0]} is for dense GEMM: give a key as NAME=VALUE")


def _key_and_value(word: str) -> tuple[str, float | str]:
    name, equals, text = word.partition("=")
    if not equals:
        raise InputError(f"this operation takes its key as NAME=VALUE, not {word!r}")
    try:
        return name, float(text)
    except ValueError:
        return name, text


def _key(named: dict[str, Any], own: Selector | None, operation: str) -> Any:
    """With the defaults of a built-in operation, or else those of the user's selector."""
    from gemmpick.kernels import operation_in, operation_named

    if own and not (operation := operation_in(own.file) or ""):
        return own.key_from(named)
    return operation_named(operation).problem(**named)


def _answer(
    selector: Selector, problem: Any, card: Gpu | None, ranking: list[Instance]
) -> dict[str, Any]:
    path, excluded = selector.explain(problem, card) if card else ([], {})
    confidence, lead, far, nearest = (
        selector.evidence(problem, card) if card else (None, None, {}, {})
    )
    asked = [*ranking, selector.vendor or VENDOR]
    times = (card and selector.predicted_us(problem, asked, card)) or [math.nan] * len(asked)
    *ranking_us, torch_us = (None if math.isnan(time) else time for time in times)
    return {
        "instance": ranking[0].name,
        "family": ranking[0].family,
        "params": ranking[0].params,
        "predicted_us": ranking_us[0],
        "torch_us": torch_us,
        "problem": str(problem),
        "gpu": card and card.name,
        "selector_gpu": card and selector.file.gpu.name,
        "ranking": [instance.name for instance in ranking],
        "ranking_us": ranking_us,
        "confidence": confidence,
        "lead": lead and lead._asdict(),
        "far": far,
        "nearest": [{"problem": str(each), "winner": nearest[each].name} for each in nearest],
        "path": path,
        "excluded": excluded,
    }


def _print_words(answer: dict[str, Any]) -> None:
    from gemmpick.cli.output import results

    params = ", ".join(f"{name}={value}" for name, value in answer["params"].items())
    card = f" on {answer['gpu']}" if answer["gpu"] else ": no selector serves this card"
    results.print(answer["instance"], style="bold")
    results.print(f"  family {answer['family']}" + (params and f": {params}"))
    results.print(f"  for {answer['problem']}{card}")
    ranked = zip(answer["ranking"], answer["ranking_us"], strict=True)
    in_ranking = tuple(f"{name} is predicted" for name in answer["ranking"])
    sections = {
        "Ranking": [
            f"{place}. {name}" + ("" if us is None else f", predicted to take {us:.1f} µs")
            for place, (name, us) in enumerate(ranked, 1)
        ],
        "Why": [line for line in answer["path"] if not line.startswith(in_ranking)],
        f"Confidence: {answer['confidence']}": _lead(**answer["lead"]) if answer["lead"] else [],
        "Nearest measured problems, and their winners": [
            f"{each['problem']}: {each['winner']}" for each in answer["nearest"]
        ],
        "Excluded": _commonest(answer["excluded"]),
    }
    for title, lines in sections.items():
        if lines:
            results.print(f"\n{title}", style="bold")
            results.print("\n".join(f"  {line}" for line in lines))


def _lead(
    over: str, predicted: float, by_trees: float, by_network: float | None, needed: float
) -> list[str]:
    lines = [f"it is predicted to run at {1 + predicted:.3f}x the speed of {over}"]
    if by_network is not None:
        lines.append(
            f"the trees predict {1 + by_trees:.3f}x, and the network {1 + by_network:.3f}x"
        )
    if needed:
        lines.append(f"under {1 + needed:.3f}x, {over} would be picked")
    return lines


def _commonest(excluded: dict[str, list[str]]) -> list[str]:
    reasons = sorted(excluded, key=lambda why: -len(excluded[why]))
    lines = [f"{why}: {_some(excluded[why])}" for why in reasons[:_REASONS_SHOWN]]
    if rest := sum(len(excluded[why]) for why in reasons[_REASONS_SHOWN:]):
        lines.append(f"{rest:,} more for other reasons, which --json lists")
    return lines


def _some(names: list[str]) -> str:
    if len(names) > _NAMES_SHOWN:
        return f"{names[0]} and {len(names) - 1:,} more"
    return ", ".join(names)
