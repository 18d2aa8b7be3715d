"""When an instance can run, as data that needs neither torch nor Triton."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from gemmpick.core.bounded import factors_of, value_of
from gemmpick.core.gpu import Gpu
from gemmpick.core.key import Key
from gemmpick.core.problem import Problem

UNBOUNDED = 2**62


class Legality(NamedTuple):
    """The default admits everything. `gemmpick.core.bounded` says what a quantity is."""

    kinds: tuple[tuple[str, str], ...] | None = None  # a problem's `kind`; None: any
    bounds: tuple[tuple[str, int, int], ...] = ()  # (quantity, least, most), both included
    capability: int = 0  # the least
    shared_bytes: int = 0

    def admits(self, problem: Problem | Key) -> bool:
        if self.kinds is not None and problem.kind not in self.kinds:
            return False
        numbers = problem.numbers
        return all(
            least <= (numbers[name] if name in numbers else value_of(name, numbers)) <= most
            for name, least, most in self.bounds
        )

    def fits(self, gpu: Gpu) -> bool:
        return gpu.capability >= self.capability and gpu.shared_bytes >= self.shared_bytes


def unknown_quantities(legalities: Iterable[Legality], problems: Iterable[Any]) -> list[str]:
    """Those that have a bound, and that some of the problems lack. With none, dense GEMM's."""
    bounded = {name for legality in legalities for name, _, _ in legality.bounds}
    by_kind = {each.kind: each for each in problems} if bounded else {}
    examples = by_kind.values() or [Problem(1, 1, 1)]
    known = set.intersection(*(set(each.numbers) for each in examples))
    return sorted(name for name in bounded if not all(map(known.issuperset, factors_of(name))))
