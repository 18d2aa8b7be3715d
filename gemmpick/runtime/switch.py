"""The switch for a whole process, and the account of what ran."""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import NamedTuple

from gemmpick.core.instance import Instance
from gemmpick.core.operation import AnyProblem
from gemmpick.kernels import operation_of
from gemmpick.runtime import hook
from gemmpick.runtime.overrides import Overrides, Values

followers: list[Callable[[], None]] = []  # called each time that the switch may have moved


def _apply(values: Values) -> None:
    hook.switch(enabled=values.get("enabled", False))
    for follow in followers:
        follow()


_overrides = Overrides(_apply)


def enable() -> AbstractContextManager[object]:
    """Pick a kernel for every product, on any thread. As a `with` statement, until its end."""
    hook.is_ready()
    return _overrides.add({"enabled": True})


def disable() -> None:
    """Undo `enable`. Patched layers and gemmpick's own functions still pick."""
    _overrides.add({"enabled": False})


class Covered(NamedTuple):
    problem: AnyProblem
    calls: int
    instance: Instance | None  # None where torch's kernel ran, or vLLM's
    reason: str


class Coverage(list[Covered]):
    """The rows, with the most arithmetic first. Prints as a table."""

    def __repr__(self) -> str:
        cells = [("problem", "calls", "ran on", "reason")]
        for row in self:
            ran_on = row.instance or operation_of(row.problem).vendor_name
            cells.append((str(row.problem), str(row.calls), str(ran_on), row.reason))
        problem, calls, instance = (max(len(row[i]) for row in cells) for i in range(3))
        lines = [f"{a:{problem}}  {b:>{calls}}  {c:{instance}}  {d}" for a, b, c, d in cells]
        ours, total = sum(x.calls for x in self if x.instance), sum(x.calls for x in self)
        return "\n".join([*lines, f"{ours} of {total} calls ran on gemmpick's kernels"])


def coverage(*, reset: bool = False) -> Coverage:
    """The products that were offered to gemmpick, since the start or the last `reset`."""
    hook.collect_counts()
    rows = [Covered(key[0], calls, *key[1:]) for key, calls in list(hook.counts.items())]
    if reset:
        hook.counts.clear()
    return Coverage(sorted(rows, key=lambda row: -row.calls * _flops(row.problem)))


def _flops(problem: AnyProblem) -> float:
    with suppress(KeyError):  # a dtype that the operation does not know
        return getattr(problem, "flops", None) or operation_of(problem).work(problem).flops
    return 0
