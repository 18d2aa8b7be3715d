"""When an instance can run, as data that needs neither torch nor Triton."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from gemmpick.core.gpu import Gpu
from gemmpick.core.key import Key, factors_of
from gemmpick.core.problem import Problem
from gemmpick.core.quantities import QUANTITY_POSITIONS, quantities

UNBOUNDED = 2**62


class Legality(NamedTuple):
    """The default admits everything.

    A quantity is a field of `Quantities` for dense GEMM, and what `Key.quantity` takes for a key.
    """

    kinds: tuple[tuple[str, str], ...] | None = None  # a problem's `kind`; None: any
    bounds: tuple[tuple[str, int, int], ...] = ()  # (quantity, least, most), both included
    capability: int = 0  # the least
    shared_bytes: int = 0

    def admits(self, problem: Problem | Key, numbers: Any = None) -> bool:
        """Pass `quantities(problem)` as `numbers` when asking many instances of dense GEMM."""
        if self.kinds is not None and problem.kind not in self.kinds:
            return False
        if isinstance(problem, Key):
            return all(least <= problem.quantity(name) <= most for name, least, most in self.bounds)
        numbers = numbers or quantities(problem)
        return all(least <= getattr(numbers, name) <= most for name, least, most in self.bounds)

    def fits(self, gpu: Gpu) -> bool:
        return gpu.capability >= self.capability and gpu.shared_bytes >= self.shared_bytes


def unknown_quantities(legalities: Iterable[Legality], problems: Iterable[Any]) -> list[str]:
    """Those that have a bound, and that some of the problems lack. With no keys, dense GEMM's."""
    bounded = {name for legality in legalities for name, _, _ in legality.bounds}
    keys = {each.kind: each for each in problems if isinstance(each, Key)} if bounded else {}
    if not keys:
        return sorted(bounded - QUANTITY_POSITIONS.keys())
    sizes = set.intersection(*(set(key.sizes_by_name) for key in keys.values()))
    return sorted(name for name in bounded if not all(map(sizes.issuperset, factors_of(name))))
