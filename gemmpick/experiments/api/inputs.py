"""Arguments: where a command takes a file, a function also takes the object itself."""

from __future__ import annotations

import os
import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import repeat
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, TypeAlias

from gemmpick.core.dtypes import dtype_name
from gemmpick.core.errors import InputError
from gemmpick.core.problem import Problem, default_variant
from gemmpick.experiments.api.progress import QUIET, Progress

if TYPE_CHECKING:
    from pandas import DataFrame

    from gemmpick.dataset import Dataset
    from gemmpick.selector import Selector

File: TypeAlias = str | os.PathLike[str]
Names: TypeAlias = str | Iterable[str]
TimingsLike: TypeAlias = "File | DataFrame | Dataset"
SelectorLike: TypeAlias = "File | Selector"
WorkloadLike: TypeAlias = (
    "File | DataFrame | Mapping[Problem, int] | Collection[File | Problem | tuple[int, int, int]]"
)
_PREFIX = "gemmpick-tables-"
_SCRATCH = re.compile(rf"\S*/{_PREFIX}\w+/")  # left out of messages, which then say "table 1"


def within(option: str, value: float, least: float, most: float) -> None:
    if not least <= value <= most:
        raise InputError(f"{option} must be from {least} to {most}, not {value:g}")


def listed(values: Any) -> list[Any]:
    """For an option that may be repeated: None, one value, or several."""
    if values is None:
        return []
    is_one = isinstance(values, str | Problem) or _is_table(values)
    return list(values) if isinstance(values, Iterable) and not is_one else [values]


def files_among(values: Iterable[object]) -> list[Path]:
    return [Path(each) for each in values if isinstance(each, str | os.PathLike)]


def layouts_of(layout: Names | None) -> list[str]:
    return [Problem.checked(1, 1, 1, layout=each).layout for each in listed(layout)]


def dtypes_of(dtype: Names | None) -> list[str]:
    return [dtype_name(each) for each in listed(dtype)]


def selector_of(source: SelectorLike) -> Selector:
    from gemmpick import selector

    return source if isinstance(source, selector.Selector) else selector.load(Path(source))


def dataset_of(sources: Sequence[TimingsLike], gpu: str | None, sms: int | None) -> Dataset:
    """Where a table holds several cards, `gpu` and `sms` choose one."""
    from gemmpick.dataset import Dataset, load, merge

    loaded = [each for each in sources if isinstance(each, Dataset)]
    with _as_files([each for each in sources if not isinstance(each, Dataset)]) as paths:
        return merge([*loaded, load(paths, gpu, sms)] if paths else loaded)


def counts_of(
    workload: WorkloadLike | None,
    layout: str = "rc",
    dtype: str = "bfloat16",
    progress: Progress = QUIET,
) -> dict[Problem, int]:
    """The calls of each problem. `layout` and `dtype` fill in where the workload does not say."""
    from gemmpick.workloads import read_workload

    counts: Counter[Problem] = Counter()
    sources = []
    pairs = workload.items() if isinstance(workload, Mapping) else zip(listed(workload), repeat(1))
    for each, calls in pairs:
        if isinstance(each, tuple | list):
            within("a problem's count", calls, 1, 2**62)
            counts[_problem_of(each, layout, dtype_name(dtype))] += calls
        else:
            sources.append(each)
    if sources:
        with _as_files(sources) as paths:
            found = read_workload(paths, layout=layout, dtype=dtype)
        for note in found.notes:
            progress.note(_SCRATCH.sub("", note))
        counts.update(found.counts)
    return dict(counts)


def shapes_of(workload: WorkloadLike | None) -> set[tuple[int, int, int]]:
    return {problem[:3] for problem in counts_of(workload, progress=_Silent())}


class _Silent(Progress):
    def note(self, text: str) -> None:
        """What is assumed of layouts and dtypes changes no shape."""


def _problem_of(given: Sequence[Any], layout: str, dtype: str) -> Problem:
    if isinstance(given, Problem):
        return Problem.checked(*given)
    if len(given) != 3:
        raise InputError(f"a workload's problem is a Problem or (m, n, k), not {given!r}")
    m, n, k = given
    return Problem.checked(m, n, k, layout=layout, dtype=dtype, variant=default_variant(dtype))


def _is_table(value: object) -> bool:
    return hasattr(value, "to_csv") and hasattr(value, "columns")


@contextmanager
def _as_files(sources: Sequence[Any]) -> Iterator[list[Path]]:
    """A table is read as its CSV file, so that it has the same columns, checks and messages."""
    with TemporaryDirectory(prefix=_PREFIX) as scratch:
        paths = []
        for number, source in enumerate(sources, 1):
            if _is_table(source):
                paths.append(Path(scratch, f"table {number}"))
                source.to_csv(paths[-1], index=any(source.index.names))
            elif isinstance(source, str | os.PathLike):
                paths.append(Path(source))
            else:
                raise TypeError(f"expected a path or a pandas table, not {type(source).__name__}")
        try:
            with warnings.catch_warnings(record=True) as caught:
                yield paths
        except InputError as error:
            error.args = (_SCRATCH.sub("", str(error)),)
            raise
    for each in caught:
        warnings.warn(_SCRATCH.sub("", str(each.message)), each.category, stacklevel=5)
