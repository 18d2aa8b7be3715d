from __future__ import annotations

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gemmpick.core.errors import InputError
from gemmpick.core.instance import VENDOR, Instance
from gemmpick.core.problem import Problem

if TYPE_CHECKING:
    from gemmpick.selector.plan import PickPlan

_NAMES_SHOWN = 3


def command(
    m: Annotated[int, typer.Argument(metavar="M", help="Rows of A and C.")],
    n: Annotated[int, typer.Argument(metavar="N", help="Columns of B and C.")],
    k: Annotated[int, typer.Argument(metavar="K", help="Columns of A, and rows of B.")],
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
    """
    from gemmpick.cli.output import print_json
    from gemmpick.selector import load
    from gemmpick.selector.installed import INSTALLED
    from gemmpick.selector.picking import PickOptions
    from gemmpick.workloads.record import known_dtype

    sizes = Problem.checked(m, n, k, batch).sizes
    tf32 |= dtype.lower() == "tf32"
    dtype, out_dtype = known_dtype(dtype) or dtype, known_dtype(out_dtype or "") or out_dtype
    options = PickOptions(
        layout, dtype, bias, gpu, None, scale, out_dtype, fast_accum, tf32, preshuffled
    )
    try:
        plan = (load(selector) if selector else INSTALLED).plan(options)
        ranking = plan.ranked(*sizes)[:top]
    except LookupError as error:
        raise InputError(str(error)) from None
    (print_json if json else _print_words)(_answer(plan, plan.sized(*sizes), ranking))


def _answer(plan: PickPlan, problem: Problem, ranking: list[Instance]) -> dict[str, Any]:
    from gemmpick.selector.explain import explain

    path, excluded = explain(plan.tables, problem, plan.gpu) if plan.gpu else ([], {})
    instances, vendor = plan.tables.file.instances, plan.tables.vendor
    asked = [ranking[0], VENDOR if vendor is None else instances[vendor]]
    times = plan.predicted_us(problem.sizes, asked) or [math.nan] * 2
    predicted_us, torch_us = (None if math.isnan(time) else time for time in times)
    return {
        "instance": ranking[0].name,
        "family": ranking[0].family,
        "params": ranking[0].params,
        "predicted_us": predicted_us,
        "torch_us": torch_us,
        "problem": str(problem),
        "gpu": plan.gpu and plan.gpu.name,
        "selector_gpu": plan.gpu and plan.tables.file.gpu.name,
        "ranking": [instance.name for instance in ranking],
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
    sections = {
        "Ranking": [f"{place}. {name}" for place, name in enumerate(answer["ranking"], 1)],
        "Why": answer["path"],
        "Excluded": [f"{why}: {_some(names)}" for why, names in answer["excluded"].items()],
    }
    for title, lines in sections.items():
        if lines:
            results.print(f"\n{title}", style="bold")
            results.print("\n".join(f"  {line}" for line in lines))


def _some(names: list[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")
