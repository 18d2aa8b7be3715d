"""Arguments: where a command takes a file, a function also takes the object itself."""

from __future__ import annotations

import os
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby, repeat
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, TypeAlias

from gemmpick.core.dtypes import FP8_BY_CHANNEL, dtype_name
from gemmpick.core.errors import InputError
from gemmpick.core.key import Key
from gemmpick.core.problem import Problem, default_variant
from gemmpick.experiments.api.progress import QUIET, NoteCollector, Progress
from gemmpick.kernels import DENSE, operation_named, shape_of

if TYPE_CHECKING:
    from pandas import DataFrame

    from gemmpick.dataset import Dataset
    from gemmpick.selector import Selector
    from gemmpick.workloads.workload import Workload, WorkloadEntry

File: TypeAlias = str | os.PathLike[str]
Names: TypeAlias = str | Iterable[str]
TimingsLike: TypeAlias = "File | DataFrame | Dataset"
SelectorLike: TypeAlias = "File | Selector"
ProblemLike: TypeAlias = Problem | Key | tuple[int, int, int] | dict[str, Any]
WorkloadLike: TypeAlias = "File | DataFrame | Mapping[Any, int] | Collection[File | ProblemLike]"
_PREFIX = "gemmpick-tables-"
_SCRATCH = re.compile(rf"\S*/{_PREFIX}\w+/")  # left out of messages, which then say "table 1"


def within(option: str, value: float, least: float, most: float) -> None:
    if not least <= value <= most:
        raise InputError(f"{option} must be from {least} to {most}, not {value:g}")


def listed(values: Any) -> list[Any]:
    """For an option that may be repeated: None, one value, or several."""
    if values is None:
        return []
    is_one = isinstance(values, str | Problem | Key) or _is_table(values)
    return list(values) if isinstance(values, Iterable) and not is_one else [values]


def files_among(values: Iterable[object]) -> list[Path]:
    return [Path(each) for each in values if isinstance(each, str | os.PathLike)]


def layouts_of(layout: Names | None) -> list[str]:
    return [Problem.checked(1, 1, 1, layout=each).layout for each in listed(layout)]


def dtypes_of(dtype: Names | None) -> list[str]:
    return [each if each == FP8_BY_CHANNEL else dtype_name(each) for each in listed(dtype)]


def selector_of(source: SelectorLike) -> Selector:
    from gemmpick import selector

    return source if isinstance(source, selector.Selector) else selector.load(Path(source))


def dataset_of(sources: Sequence[TimingsLike], gpu: str | None, sms: int | None) -> Dataset:
    """Where a table holds several cards, `gpu` and `sms` choose one."""
    from gemmpick.dataset import Dataset, load, merge

    parts: list[Any] = []  # in the order given, since a later timing replaces an earlier one
    for is_loaded, group in groupby(sources, lambda each: isinstance(each, Dataset)):
        if is_loaded:
            parts += group
        else:
            with _as_files(list(group)) as paths:
                parts.append(load(paths, gpu, sms))
    return merge(parts)


def counts_of(
    workload: WorkloadLike | None,
    layout: str = "rc",
    dtype: str = "bfloat16",
    progress: Progress = QUIET,
    operation: str | None = DENSE,
    engine: str | None = None,
    tensor_parallel: int = 1,
) -> dict[Any, int]:
    """The calls of each problem of `operation`, or of every operation if that is None.

    `layout` and `dtype` fill in where a dense one does not say. A model's problems are those
    of one GPU in `engine`, which by default follows the operation.
    """
    from gemmpick.engines import engine_of, workload_in

    counts: Counter[Any] = Counter()
    sources = []
    pairs = workload.items() if isinstance(workload, Mapping) else zip(listed(workload), repeat(1))
    for each, calls in pairs:
        if isinstance(each, tuple | list | dict):
            within("a problem's count", calls, 1, 2**62)
            its_operation = operation or getattr(each, "operation", None) or DENSE
            counts[_problem_of(each, layout, dtype_name(dtype), its_operation)] += calls
        else:
            sources.append(each)
    if sources:
        with _as_files(sources) as paths:
            options = {"layout": layout, "dtype": dtype, "tensor_parallel": tensor_parallel}
            found = workload_in(engine or engine_of(operation), paths, **options)
            own, notes = problems_in(found, operation)
        for note in notes:
            progress.note(_SCRATCH.sub("", note))
        counts.update(own)
    return dict(counts)


def problems_in(workload: Workload, operation: str | None) -> tuple[dict[Any, int], list[str]]:
    """The calls of one operation's problems, and the workload's notes with what is left out."""
    by_operation: dict[str, Counter[Any]] = defaultdict(Counter)
    notes = dict.fromkeys(workload.notes)
    for entry in workload.entries:
        problem = _completed(entry) if entry.problem.key_names else entry.problem
        by_operation[problem.operation][problem] += entry.count
        if operation in (None, problem.operation):
            for name in sorted({*problem.key_names} - {*entry.problem.key_names}):
                notes[f"no {name} given, so {problem.as_dict()[name]} fills in"] = None
    if operation is None:
        return {key: n for its in by_operation.values() for key, n in its.items()}, list(notes)
    own = by_operation.pop(operation_named(operation).name, None)
    others = [f"{len(its):,} problems for --operation {name}" for name, its in by_operation.items()]
    if not own:
        raise InputError(f"the workload has no {operation} problem, but {' and '.join(others)}")
    return dict(own), [*notes, *(f"left out: {each}" for each in others)]


def _completed(entry: WorkloadEntry) -> Any:
    """A key as its operation spells it, with defaults for the values that the file left out."""
    named = entry.problem.as_dict()
    try:
        if named["operation"] == DENSE:
            raise InputError("a dense problem takes the columns m, n and k, with no key_")
        return operation_named(str(named["operation"])).problem(**named)
    except (InputError, TypeError) as error:
        line = f": line {entry.line}" if entry.line else ""
        raise InputError(f"{entry.path}{line}: {error}") from None


def shapes_of(workload: WorkloadLike | None, operation: str = DENSE) -> set[object]:
    """A workload's shapes. Its notes are dropped, since no default changes a shape."""
    return set(map(shape_of, counts_of(workload, progress=NoteCollector(), operation=operation)))


def _problem_of(given: Any, layout: str, dtype: str, operation: str) -> Any:
    if operation != DENSE:
        if not isinstance(named := given.as_dict() if isinstance(given, Key) else given, dict):
            raise InputError(f"a problem of {operation} is a dict of its keys, not {given!r}")
        return operation_named(operation).problem(**named)
    if isinstance(given, Problem):
        return Problem.checked(*given)
    if isinstance(given, Key | dict) or len(given) != 3:
        raise InputError(f"a workload's problem is a Problem or (m, n, k), not {given!r}")
    m, n, k = given
    return Problem.checked(m, n, k, layout=layout, dtype=dtype, variant=default_variant(dtype))


def _is_table(value: object) -> bool:
    return hasattr(value, "to_csv") and hasattr(value, "columns")


@contextmanager
def _as_files(sources: Sequence[Any]) -> Iterator[list[Path]]:
    """A table is read as its CSV file, so that it has the same columns, checks and messages."""
    from gemmpick.workloads.numerals import unambiguous

    with TemporaryDirectory(prefix=_PREFIX) as scratch:
        paths = []
        for number, source in enumerate(sources, 1):
            if _is_table(source):
                paths.append(Path(scratch, f"table {number}"))
                source.to_csv(paths[-1], index=any(source.index.names), float_format=unambiguous)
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
