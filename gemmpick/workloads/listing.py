"""A workload as rows, which the plain table reader reads back."""

from collections.abc import Iterator
from operator import attrgetter

from gemmpick.workloads.gemm_table import FORM_COLUMNS, FORM_SEPARATOR
from gemmpick.workloads.workload import Workload, WorkloadEntry

_PROBLEM_COLUMNS = ("m", "n", "k", "batch", "layout", "dtype", "bias")
COLUMNS = (*_PROBLEM_COLUMNS, "count", *FORM_COLUMNS, "time_us", "commented", "source")


def listing_rows(workload: Workload) -> Iterator[list[object]]:
    """One row for each (m, n, k, batch, layout, dtype, bias). Unstated values are empty."""
    problem_cells = attrgetter(*_PROBLEM_COLUMNS)
    for forms in workload.listing():
        first = forms[0]
        cells = _form_cells(first)
        form_counts = ""
        if len(forms) > 1:
            cells = [
                FORM_SEPARATOR.join(values) if len(set(values)) > 1 else values[0]
                for values in zip(*map(_form_cells, forms), strict=True)
            ]
            form_counts = FORM_SEPARATOR.join(str(form.count) for form in forms)
        times = [form.time_us for form in forms if form.time_us]
        yield [
            *problem_cells(first.problem),
            sum(form.count for form in forms),
            *cells,
            form_counts,
            f"{min(times):.7g}" if times else "",
            all(form.commented for form in forms) or "",
            f"{first.path}:{first.line}" if first.line else str(first.path),
        ]


def _form_cells(form: WorkloadEntry) -> list[str]:
    problem = form.problem
    scale, out_dtype, *flags = problem.variant
    if problem.dtype.startswith("float8"):  # here an empty cell would read back as the default
        out_dtype = problem.out_dtype
    elif scale == "none":
        scale = ""
    return [str(value or "") for value in (*form.leading, scale, out_dtype, *flags)]
