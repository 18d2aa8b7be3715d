from __future__ import annotations

import warnings
from collections.abc import Iterator
from pathlib import Path

from gemmpick import extras
from gemmpick.bench import peers as known_peers
from gemmpick.core.errors import InputError
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import VENDOR, Instance
from gemmpick.core.operation import AnyProblem
from gemmpick.experiments.api.inputs import (
    File,
    Names,
    SelectorLike,
    WorkloadLike,
    counts_of,
    files_among,
    listed,
    selector_of,
)
from gemmpick.experiments.api.progress import QUIET, Progress
from gemmpick.experiments.api.results import BenchResult, kept_on_error
from gemmpick.kernels import DENSE
from gemmpick.report.text import check_report_path


def bench(
    workload: WorkloadLike,
    *,
    operation: str = DENSE,
    peers: Names = "torch",
    sample: int | None = None,
    selector: SelectorLike | None = None,
    layout: str = "rc",
    dtype: str = "bfloat16",
    report: File | None = None,
    progress: Progress = QUIET,
) -> BenchResult:
    """Time the picks against torch and the peers on this GPU, checking every result.

    A wrong product raises nothing: see the result's `wrong`. After Ctrl-C it is `partial`.
    """
    names = known_peers.checked(name for each in listed(peers) for name in each.split(","))
    if sample is not None and sample < 1:
        raise InputError(f"--sample must be at least 1, not {sample}")
    extras.require("gpu")
    if isinstance(workload, Iterator):  # such as a glob, which is read twice below
        workload = list(workload)
    files = {"workload": files_among(listed(workload)), "selector": files_among([selector])}
    if report:
        check_report_path(Path(report), (*files["workload"], *files["selector"]))
    from gemmpick.bench import running
    from gemmpick.bench.picking import first_that_runs
    from gemmpick.bench.source import BenchSource
    from gemmpick.serving import no_selector
    from gemmpick.tune import user_selectors

    counts = counts_of(workload, layout, dtype, progress, operation)
    on_disk = user_selectors.picker(operation)
    picker = on_disk if selector is None else selector_of(selector)
    picks: set[Instance] = set()

    def pick(problem: AnyProblem, gpu: Gpu) -> Instance:
        if selector is None and not on_disk.serving(gpu):
            remedy = f"so torch is picked: run `gemmpick tune --operation {operation}`"
            warnings.warn(f"{no_selector(operation, gpu)}, {remedy}", stacklevel=1)
            return VENDOR
        serving, card = picker.answering(problem, gpu)
        picks.add(picked := first_that_runs(serving, problem, card, source) if card else VENDOR)
        return picked

    scope = running.BenchScope(names, sample)
    with BenchSource() as source:
        figures = running.bench(source, counts, pick, scope, progress.start, progress.advance)
    result = BenchResult(figures)
    if report:
        with kept_on_error(result):
            progress.say(f"Writing {report} ...")
            from gemmpick.report import live, page

            sources = {role: ", ".join(p.name for p in its) for role, its in files.items() if its}
            findings = live.of_bench(figures, counts, picks, source.setup.gpu, sources)
            page.write(findings, Path(report))
    return result
