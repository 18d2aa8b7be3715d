"""Problems as the rows of a table, which reads back as a workload."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any

from gemmpick.core.problem import PLAIN
from gemmpick.workloads.gemm_table import FORM_COLUMNS, FORM_SEPARATOR
from gemmpick.workloads.key_table import KEY_PREFIX, OPERATION_COLUMN
from gemmpick.workloads.record import PACKED
from gemmpick.workloads.workload import WorkloadEntry

_PROBLEM_COLUMNS = ("m", "n", "k", "batch", "layout", "dtype", "bias")
_SOURCE_COLUMNS = ("time_us", "commented", "source")
_COLUMNS = (*_PROBLEM_COLUMNS, "count", *FORM_COLUMNS, *_SOURCE_COLUMNS)


class Listing:
    """A row for each key, and for each dense (m, n, k, batch, layout, dtype, bias).

    Unstated values, and the columns of other operations, are empty.
    """

    def __init__(self, entries: Sequence[WorkloadEntry], with_sources: bool = True) -> None:
        self._forms = _forms_by_row(entries)
        names = dict.fromkeys(name for entry in entries for name in entry.problem.key_names)
        keys = [OPERATION_COLUMN, *(KEY_PREFIX + name for name in names)] if names else []
        has_dense = not (entries and all(entry.problem.key_names for entry in entries))
        dense = [x for x in _COLUMNS if has_dense and (with_sources or x not in _SOURCE_COLUMNS)]
        self.columns = list(dict.fromkeys([*dense, *keys, "count"]))

    @classmethod
    def of_counts(cls, counts: Mapping[Any, int]) -> "Listing":
        entries = [WorkloadEntry(problem, PACKED, Path(), 0, n) for problem, n in counts.items()]
        return cls(entries, with_sources=False)

    def __len__(self) -> int:
        return len(self._forms)

    def __iter__(self) -> Iterator[list[object]]:
        for cells in map(_cells, self._forms):
            yield [cells.get(column, "") for column in self.columns]


def _forms_by_row(entries: Iterable[WorkloadEntry]) -> list[list[WorkloadEntry]]:
    forms: dict[object, list[WorkloadEntry]] = {}
    for entry in entries:
        problem = entry.problem
        shared = problem if problem.key_names else problem._replace(alignment=None, variant=PLAIN)
        forms.setdefault(shared, []).append(entry)
    return list(forms.values())


def _cells(forms: Sequence[WorkloadEntry]) -> dict[str, object]:
    problem, counts = forms[0].problem, [form.count for form in forms]
    if problem.key_names:
        return {KEY_PREFIX + name: x for name, x in problem.as_dict().items()} | {
            "count": counts[0]
        }
    times = [form.time_us for form in forms if form.time_us]
    cells = (
        *attrgetter(*_PROBLEM_COLUMNS)(problem),
        sum(counts),
        *(
            FORM_SEPARATOR.join(values) if len(set(values)) > 1 else values[0]
            for values in zip(*map(_form_cells, forms), strict=True)
        ),
        FORM_SEPARATOR.join(map(str, counts)) if len(forms) > 1 else "",
        f"{min(times):.7g}" if times else "",
        all(form.commented for form in forms) or "",
        forms[0].source,
    )
    return dict(zip(_COLUMNS, cells, strict=True))


def _form_cells(form: WorkloadEntry) -> list[str]:
    problem = form.problem
    scale, out_dtype, *flags = problem.variant
    if problem.dtype.startswith("float8"):  # here an empty cell would read back as the default
        out_dtype = problem.out_dtype
    elif scale == "none":
        scale = ""
    return [str(value or "") for value in (*form.leading, scale, out_dtype, *flags)]
