"""What collecting, storing, training and reporting ask of a kind of work."""

from __future__ import annotations

import random
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from importlib import import_module
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

from gemmpick.core.errors import InputError
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import Instance
from gemmpick.core.key import Key
from gemmpick.core.legality import Legality
from gemmpick.core.problem import Problem

if TYPE_CHECKING:  # the command line's help lists the operations, and NumPy would slow it
    import numpy as np

    from gemmpick.core.features import Features

AnyProblem = Problem | Key


class Work(NamedTuple):
    """The least that any instance does for a problem."""

    flops: float
    bytes_moved: float
    dtype: str  # of the inputs that are multiplied
    tf32: bool = False
    fast_accum: bool = False


class Operation:
    """Each method takes problems of this operation.

    The defaults serve work of which only the key is known: a user's kernel, or a table with `key_*`
    columns. Nothing here needs torch or Triton.
    """

    # Reports are broken down by each of these.
    groupings: Mapping[str, Callable[[Any], str]] = MappingProxyType({})
    # Timings from which the network trains for all its steps. It adds more to generic features.
    rows_for_full_training = 80_000
    # A summary's name for its count of the problems that are not comparable with the vendor.
    incomparable = "preshuffled"
    vendor_name = "torch"  # whose kernel the vendor instance is
    # Too large to time whole, however few of their instances a dataset has.
    sampled_families: Collection[str] = ()

    def shape(self, problem: Any, split_by: str = "mnk") -> object:
        """Problems of one shape are held out together, and excluded together."""
        return tuple(value for value in problem.values if not isinstance(value, str)) or problem

    def sort_key(self, problem: Any) -> Any:
        return [(isinstance(value, str), value) for value in problem.values]

    def binary_form(self, problem: Any) -> object:
        """A library has a separate binary of each kernel for each value of this."""
        return problem.kind

    def legality_within(self, legality: Legality, ran: set[Any], settled: set[Any]) -> Legality:
        """Narrowed to the kinds of the binary forms that `ran`, and to `settled` forms of those."""
        kinds = (kind for kind in sorted(ran) if legality.kinds is None or kind in legality.kinds)
        return legality._replace(kinds=tuple(kinds))

    def has_baseline(self, problem: Any) -> bool:
        """Whether the vendor's library can be asked which kernel it would run."""
        return False

    def is_comparable_with_vendor(self, problem: Any) -> bool:
        return True

    def features(
        self,
        problems: Sequence[Any],
        best_us: np.ndarray,
        instances: Sequence[Instance],
        gpu: Gpu,
        margin: float,
    ) -> Features:
        """`best_us` has each problem's least time. The vendor is left for a gain over `margin`."""
        from gemmpick.core.key_features import key_features

        return key_features(problems, best_us, instances, margin)


class BuiltInOperation(Operation):
    """One whose kernels are gemmpick's, so that `collect`, `tune` and `bench` can run it.

    Its folder in `gemmpick.kernels` has `operation.py` with an `OPERATION`, and `space.py` with a
    `SPACE`. Except in dense GEMM, its problems are keys whose `operation` is its `name`.
    """

    name: str
    dtypes: tuple[str, ...]  # that are sampled when none is named
    rows: str  # the name of the size that follows a program's input

    def refusal(self, problem: Any) -> str | None:
        """Why no kernel of gemmpick's runs the problem, on any card."""
        raise NotImplementedError

    def problem(self, **named: Any) -> Any:
        """From a user's values, with defaults. An `InputError` names the one that is wrong."""
        raise NotImplementedError

    def sample(
        self,
        count: int,
        seed: int,
        dtypes: Sequence[str],
        layouts: Sequence[str] = (),
        excluded: Collection[Any] = (),
    ) -> list[Any]:
        """Distinct, and none of an `excluded` shape. A larger count extends a smaller one."""
        found: dict[Any, None] = {}
        drawn = self.drawn(random.Random(seed), dtypes, layouts)
        while len(found) < count:
            if self.shape(problem := next(drawn)) not in excluded:
                found[problem] = None
        return list(found)

    def drawn(
        self, rng: random.Random, dtypes: Sequence[str], layouts: Sequence[str]
    ) -> Iterator[Any]:
        """Problems without end. An operation that rations large ones has its own `sample`."""
        raise NotImplementedError

    def work(self, problem: Any) -> Work:
        raise NotImplementedError

    def roofline_us(self, problem: Any, gpu: Gpu) -> float:
        work = self.work(problem)
        return gpu.least_us(work.flops, work.bytes_moved, work.dtype, work.tf32)

    def parts_of_layer(self, problem: Any) -> Sequence[Any]:
        """The problems that the vendor can only run together, this one among them."""
        return [problem]

    def plain_twin(self, problem: Any) -> Any:
        """What torch is timed on in `bench`, where only gemmpick can read the operands."""
        return problem

    def plotted_sizes(self, problems: Sequence[Any]) -> Sequence[str]:
        """The two that span the report's chart of families: those that vary most."""
        sizes = [problem.sizes_by_name for problem in problems]
        return sorted(sizes[0], key=lambda name: -len({each[name] for each in sizes}))[:2]

    @cached_property
    def space(self) -> Any:
        """Its `KernelSpace`, which needs torch and Triton."""
        return import_module("..space", type(self).__module__).SPACE

    def kinds(self, *categories: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
        """For a `Legality`. Each mapping has every text value of a key but `operation`."""
        return tuple(Key.checked({**each, "operation": self.name}).kind for each in categories)


def key_names(problems: Iterable[AnyProblem]) -> tuple[str, ...]:
    """Empty for dense GEMM. Refuses problems of several operations."""
    found = {problem.key_names for problem in problems}
    if len(found) > 1:
        one, other, *_ = (", ".join(names) or "m, n, k" for names in sorted(found))
        raise InputError(f"timings with the keys {one} cannot be joined to those with {other}")
    return found.pop() if found else ()
