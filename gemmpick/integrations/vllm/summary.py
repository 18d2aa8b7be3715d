"""The line that a worker logs once it has started."""

from collections.abc import Iterable
from typing import Any

from gemmpick.core.key import DENSE
from gemmpick.kernels.vllm.problems import BLOCK_SCALED, EXPERTS, SCALED
from gemmpick.runtime.switch import Covered

_KINDS = {SCALED: "fp8", BLOCK_SCALED: "block-scaled fp8"}
_PICKED = "picked", "measured"
_MOST_NAMED = 12


def summary(rows: Iterable[Covered]) -> str:
    """A layer is served if our kernels ran it at any count of tokens."""
    served, kept = dict[str, None](), dict[str, str]()
    for problem, _, instance, reason in rows:
        if instance:
            served[_layer(problem)] = None
        elif reason in _PICKED:
            kept.setdefault(_layer(problem), "its own kernel is as fast")
        else:
            kept[_layer(problem)] = reason
    line = f"gemmpick serves {_listed(served) or 'no layers'}"
    if others := [f"{layer} ({reason})" for layer, reason in kept.items() if layer not in served]:
        line += f". vLLM keeps {_listed(others)}"
    return line


def _layer(problem: Any) -> str:
    named = problem.as_dict()
    if problem.operation == EXPERTS:
        return "{experts} {dtype} experts of {intermediate}x{hidden}".format_map(named)
    if problem.operation != DENSE and problem.operation not in _KINDS:
        return problem.operation
    return f"{_KINDS.get(problem.operation) or named['dtype']} {named['n']}x{named['k']}"


def _listed(names: Iterable[str]) -> str:
    every = list(names)
    more = f" and {len(every) - _MOST_NAMED} more" if len(every) > _MOST_NAMED else ""
    return ", ".join(every[:_MOST_NAMED]) + more
