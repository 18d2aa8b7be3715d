from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gemmpick.problem import InputError, Instance, Problem

if TYPE_CHECKING:
    from gemmpick.selector.plan import Plan

_NAMES_SHOWN = 3


def command(
    m: Annotated[int, typer.Argument(metavar="M", help="Rows of A and C.")],
    n: Annotated[int, typer.Argument(metavar="N", help="Columns of B and C.")],
    k: Annotated[int, typer.Argument(metavar="K", help="Columns of A, and rows of B.")],
    layout: Annotated[str, typer.Option(help="A then B: r row-major, c column-major.")] = "rc",
    dtype: Annotated[str, typer.Option(help="torch's name for the inputs' type.")] = "bfloat16",
    batch: Annotated[int, typer.Option(help="Products in one call.")] = 1,
    bias: Annotated[bool, typer.Option("--bias", help="A bias is added.")] = False,
    gpu: Annotated[
        str | None, typer.Option(help="A card, such as H100. Default: the first visible one.")
    ] = None,
    selector: Annotated[
        Path | None, typer.Option(help="A selector file. Default: the card's own.")
    ] = None,
    top: Annotated[int, typer.Option(min=1, help="How many instances to rank.")] = 3,
    json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show the kernel picked for C[M,N] = A[M,K] @ B[K,N], and why.

    Example: gemmpick pick 16 50257 768 --dtype float16 --gpu H100
    """
    from gemmpick.cli.output import print_json
    from gemmpick.selector import load
    from gemmpick.selector.installed import INSTALLED
    from gemmpick.selector.picking import Options

    sizes = Problem.checked(m, n, k, batch)[:4]
    try:
        plan = (load(selector) if selector else INSTALLED).plan(Options(layout, dtype, bias, gpu))
        ranking = plan.ranked(*sizes)[:top]
    except LookupError as error:
        raise InputError(str(error)) from None
    (print_json if json else _print_words)(_answer(plan, plan.sized(*sizes), ranking))


def _answer(plan: Plan, problem: Problem, ranking: list[Instance]) -> dict[str, Any]:
    from gemmpick.selector.explain import explain

    path, excluded = explain(plan.tables, problem, plan.gpu) if plan.gpu else ([], {})
    return {
        "instance": ranking[0].name,
        "family": ranking[0].family,
        "params": ranking[0].params,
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
        "The tree's path to this ranking": answer["path"],
        "Excluded": [f"{why}: {_some(names)}" for why, names in answer["excluded"].items()],
    }
    for title, lines in sections.items():
        if lines:
            results.print(f"\n{title}", style="bold")
            results.print("\n".join(f"  {line}" for line in lines))


def _some(names: list[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")
