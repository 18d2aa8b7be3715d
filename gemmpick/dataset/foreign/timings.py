"""Pooling what the readers find into a dataset."""

import math
import re
import warnings
from array import array
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from gemmpick.core.errors import InputError
from gemmpick.core.instance import VENDOR_FAMILY, Instance
from gemmpick.core.key import Param
from gemmpick.core.legality import Legality
from gemmpick.core.operation import AnyProblem, key_names
from gemmpick.dataset.content import EXTERNAL, Conditions, Dataset
from gemmpick.dataset.foreign.cards import TimedCard
from gemmpick.dataset.foreign.requirements import Requirements
from gemmpick.dataset.kinds import kinds_of
from gemmpick.dataset.records import Outcome
from gemmpick.workloads.key_table import ValueColumns
from gemmpick.workloads.text import check_limit

MAX_TIMINGS = 10_000_000
MAX_PROBLEMS = 500_000
MAX_INSTANCES = 50_000
MAX_NAME_LENGTH = 1_000

Settings = tuple[tuple[str, Param], ...]

# The library's own choice, like `cuBLAS` or `aten::mm`; not one of its kernels, like `rocblas_17`.
VENDOR_CALL = re.compile(
    r"(vendor|cublas|hipblas|rocblas|onednn|(one)?mkl|(py)?torch|aten|extern_kernels)"
    r"([\W_]*(lt|aten|default|(b|add|badd|scaled_)?mm|matmul|linear|[sdh]?gemm(_?ex)?)){0,4}",
    re.IGNORECASE,
)
# Among repeats the first of these decides: one wrong result outweighs good ones, a crash does not.
_PRECEDENCE = (Outcome.WRONG, Outcome.OK, Outcome.INFEASIBLE, Outcome.TIMED_OUT, Outcome.CRASHED)
_RANKS = {outcome: rank for rank, outcome in enumerate(_PRECEDENCE)}
_QUALIFIERS = ((), ("layout",), ("dtype",), ("layout", "dtype"))
_SHORTEST_US, _LONGEST_US = 1e-30, 1e30  # within float32
_FAILED = f"marked as failed, blank, or not between {_SHORTEST_US:g} and {_LONGEST_US:g} us"


class TimingsBuilder:
    """A reader numbers each problem and kernel, then adds its times by those numbers."""

    def __init__(self, card: TimedCard | None = None) -> None:
        self.card = card  # rows that name another are left out; None: all are taken
        self.file = 0  # the number of the one that is being read
        self.cards: Counter[TimedCard] = Counter()  # the rows that name each
        self._problems: dict[Any, int] = {}
        self._counts: dict[int, int] = {}
        self._kernels: dict[tuple[str, Settings], int] = {}
        self._numbers = array("i")  # file, problem, kernel and rank of each timing
        self._times = array("d")
        self._winners: dict[int, tuple[int, int, float]] = {}  # file, kernel and time, by problem
        self.requirements = Requirements()
        self.values = ValueColumns()

    def __len__(self) -> int:
        return len(self._times) + len(self._winners)

    def problem(self, problem: AnyProblem, count: int = 1) -> int:
        number = self._problems.setdefault(problem, len(self._problems))
        check_limit(len(self._problems), MAX_PROBLEMS, "problems")
        self._counts[number] = max(count, self._counts.get(number, 1))
        return number

    def kernel(self, name: str, params: dict[str, Param]) -> int:
        check_limit(len(name), MAX_NAME_LENGTH, "characters in an instance's name")
        number = self._kernels.setdefault((name, tuple(params.items())), len(self._kernels))
        check_limit(len(self._kernels), MAX_INSTANCES, "instances")
        return number

    def add(self, problem: int, kernel: int, time_us: float, outcome: Outcome = Outcome.OK) -> None:
        """A time that no run can have taken makes the outcome a failure."""
        if outcome is Outcome.OK and not _SHORTEST_US < time_us < _LONGEST_US:
            outcome = Outcome.CRASHED
        self._numbers.extend((self.file, problem, kernel, _RANKS[outcome]))
        self._times.append(time_us if outcome is Outcome.OK else math.nan)
        check_limit(len(self._times), MAX_TIMINGS, "timings")

    def add_winner(self, problem: int, kernel: int, time_us: float) -> bool:
        """Whether it replaces an earlier one: the times of two tunings cannot be compared."""
        replaces = problem in self._winners
        self._winners[problem] = self.file, kernel, time_us
        return replaces

    def dataset(self, source: str) -> Dataset:
        """`source` names the files, for messages."""
        for problem, (file, kernel, time_us) in self._winners.items():
            self.file = file
            self.add(problem, kernel, time_us)
        problems = list(self._problems)
        given = pd.DataFrame(
            np.array(self._numbers).reshape(-1, 4), columns=["file", "problem", "kernel", "rank"]
        ).assign(time_us=np.array(self._times))
        if given.empty:
            raise InputError(f"{source}: there are no timings, only what instances require")
        failures = int((given["rank"] != _RANKS[Outcome.OK]).sum())
        if failures == len(given):
            raise InputError(
                f"{source}: none of the {len(given):,} timings is usable: each is {_FAILED}"
            )
        instances, given["instance"] = self._instances(given, source)
        last_file = given.groupby(["problem", "instance"], observed=True)["file"].transform("max")
        newest = given[given["file"] == last_file]
        pairs = newest.groupby(["problem", "instance"], observed=True, as_index=False)
        rows = pairs.agg(time_us=("time_us", "median"), rank=("rank", "min"))
        rows["outcome"] = pd.Categorical.from_codes(rows["rank"], list(map(str, _PRECEDENCE)))
        blank = pd.Categorical.from_codes(np.zeros(len(rows), np.int8), [""])
        rows = rows.assign(score_us=math.nan, digest=blank, detail=blank)
        if failures:
            warnings.warn(
                f"{source}: {failures:,} of {len(given):,} timings count as failures: they are "
                f"{_FAILED}",
                stacklevel=2,
            )
        if repeats := len(newest) - len(rows):
            warnings.warn(
                f"{source}: {repeats:,} of {len(given):,} timings repeat a problem and an "
                "instance; the median is used",
                stacklevel=2,
            )
        counts = np.array(list(self._counts.values()))
        conditions = [Conditions()] * len(problems)
        return Dataset(None, {}, EXTERNAL, instances, problems, counts, rows, conditions).tidied()

    def _instances(
        self, given: pd.DataFrame, source: str
    ) -> tuple[dict[str, Instance], pd.Categorical]:
        """The instances, and that of each timing.

        A table of kernels for each layout may use a name once in each. Then every name gets its
        layout, so that files with different parts of that table agree on the names.
        """
        problems = list(self._problems)
        kind_of = kinds_of(problems)[1]
        kinds = dict(sorted(dict(zip(kind_of.tolist(), problems, strict=True)).items()))
        use_of, codes = pd.factorize(given["kernel"] * len(kinds) + kind_of[given["problem"]])
        kernels, examples = list(self._kernels), list(kinds.values())
        uses = [(*kernels[code // len(kinds)], examples[code % len(kinds)]) for code in codes]
        described = {name for name, settings in kernels if settings}
        for qualifiers in [()] if key_names(problems) else _QUALIFIERS:
            names = [
                "@".join([name, *(getattr(example, field) for field in qualifiers)])
                if name in described and not VENDOR_CALL.fullmatch(name)
                else name
                for name, _, example in uses
            ]
            params, conflict = _params_by_name(names, [use[:2] for use in uses])
            if not conflict:
                break
        else:
            raise InputError(f"{source}: {conflict}. Give different kernels different names")
        if qualifiers:
            example = next(name for name in names if "@" in name)
            warnings.warn(
                f"{source}: an instance's parameters differ with the {' and '.join(qualifiers)}, "
                f"which is therefore added to the names, as in {example!r}",
                stacklevel=2,
            )
        given_name = {name: use[0] for name, use in zip(names, uses, strict=True)}
        bounds = self.requirements.bounds(set(given_name.values()), list(problems[0].sizes_by_name))
        instances = {
            name: Instance(
                name,
                VENDOR_FAMILY if VENDOR_CALL.fullmatch(name) else EXTERNAL,
                tuple(own.items()),
                Legality(bounds=tuple(bounds.get(given_name[name], ()))),
            )
            for name, own in params.items()
        }
        return instances, pd.Categorical(names).take(use_of)


def _params_by_name(
    names: Sequence[str], kernels: Sequence[tuple[str, Settings]]
) -> tuple[dict[str, dict[str, Param]], str]:
    """The parameters of each name, and the first contradiction among them."""
    params: dict[str, dict[str, Param]] = {}
    for name, (given, pairs) in zip(names, kernels, strict=True):
        own = params.setdefault(name, {})
        for key, value in pairs:
            if own.setdefault(key, value) != value:
                return {}, f"{given!r} has {key} {own[key]!r} in one row and {value!r} in another"
    return params, ""
