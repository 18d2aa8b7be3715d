"""One run of `bench`: what is timed on which problem, and the report."""

import hashlib
import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from gemmpick.bench import comparisons
from gemmpick.bench.peer_figures import of_peer
from gemmpick.bench.peers import EXHAUSTIVE, SLOW_SAMPLE, SLOW_TUNERS, TORCH, TUNERS
from gemmpick.bench.roofline import Roofline
from gemmpick.bench.rows import (
    Contenders,
    Row,
    grouped,
    outlier_jobs,
    retimed,
    row_of,
    summary_of,
)
from gemmpick.collect.choosing import Chooser
from gemmpick.collect.collector import measurable
from gemmpick.collect.source import Job, TimingSource
from gemmpick.core.errors import InputError
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import VENDOR, Instance
from gemmpick.core.problem import Problem
from gemmpick.dataset import Sweep
from gemmpick.kernels import DENSE, operation_of

Pick = Callable[[Problem, Gpu], Instance]


class ComparingSource(TimingSource, Protocol):
    """Its jobs may hold comparisons."""

    def presence(self, name: str) -> dict[str, str]: ...

    def roofline(self, problems: Iterable[Problem]) -> Roofline | None: ...


class BenchScope(NamedTuple):
    peers: Sequence[str] = (TORCH,)
    sample: int | None = None  # the most problems to run


_TORCH_ALONE = BenchScope()
_ONLY_DENSE = {"missing": "it tunes only dense GEMM"}


def bench(
    source: ComparingSource,
    counts: Mapping[Problem, int],
    pick: Pick,
    scope: BenchScope = _TORCH_ALONE,
    on_start: Callable[[Sequence[Job]], None] = lambda jobs: None,
    on_sweep: Callable[[Sweep], None] = lambda sweep: None,
) -> dict[str, Any]:
    """A KeyboardInterrupt ends the measuring, and the report is then `partial`."""

    def measure(jobs: Sequence[Job]) -> Iterable[Sweep]:
        on_start(jobs)
        for sweep in source.measure(jobs, math.inf):
            yield sweep
            on_sweep(sweep)

    gpu = source.setup.gpu
    possible = measurable(counts, gpu)
    operation = operation_of(possible[0])
    runs_as = {
        each: operation.space.as_run(each, lambda other: pick(other, gpu))
        for each in sampled(possible, scope.sample)
    }
    presence = {
        name: source.presence(name) if operation.name == DENSE else _ONLY_DENSE
        for name in scope.peers
        if name in TUNERS
    }
    absent = {name: each["missing"] for name, each in presence.items() if "missing" in each}
    for name, reason in absent.items():
        warnings.warn(f"{name} is missing: {reason}", stacklevel=2)
    entries = _entries(runs_as, gpu, pick, [name for name in scope.peers if name not in absent])
    has_peers = any(name != TORCH for name in scope.peers)
    roofline = source.roofline(entries) if has_peers else None
    timed, partial = _timed(entries, measure)
    rows = {}
    for problem, run in runs_as.items():
        if run in timed:
            rows[problem] = row = timed[run] | {"problem": str(problem), "count": counts[problem]}
            row["roofline_us"] = round(operation.roofline_us(problem, gpu), 3)
            if roofline:
                row["floor_us"] = roofline.us(operation.work(problem))
            if run != problem:
                row["stays_plain"] = True
    results = list(rows.values())
    report = summary_of(results) | {
        "unmeasured": len(counts) - len(possible) + len(runs_as) - len(rows),
        "gpu": gpu.name,
        "versions": source.setup.versions,
        "method": source.setup.method,
    }
    if partial:
        report["partial"] = True
    if len(runs_as) < len(possible):
        report["sampled_from"] = len(possible)
    if roofline:
        report["roofline"] = roofline._asdict()
    if has_peers:
        report["peers"] = {
            name: presence.get(name, {}) | ({} if name in absent else of_peer(name, results))
            for name in scope.peers
        }
    by = {name: grouped(rows, key) for name, key in operation.groupings.items()}
    return report | {"by": by, "results": results}


def sampled(problems: Sequence[Problem], size: int | None) -> list[Problem]:
    """The sample is the same in every run and for any order, and holds every smaller one."""
    drawn = sorted(problems, key=lambda each: hashlib.sha256(str(each).encode()).digest())
    kept = set(drawn[:size])
    return [each for each in problems if each in kept]


def _timed(
    entries: Mapping[Problem, Contenders], measure: Callable[[Sequence[Job]], Iterable[Sweep]]
) -> tuple[dict[Problem, Row], bool]:
    """The rows, and whether an interrupt cut them short."""
    rows = {}
    try:
        for sweep in measure([entry.job(problem) for problem, entry in entries.items()]):
            rows[sweep.problem] = row_of(sweep, entries[sweep.problem])
        if outliers := outlier_jobs(rows, entries):
            for sweep in measure(outliers):
                rows[sweep.problem] = retimed(rows[sweep.problem], sweep)
    except KeyboardInterrupt:
        return rows, True
    return rows, False


def _entries(
    runs_as: Mapping[Problem, Problem], gpu: Gpu, pick: Pick, peers: Sequence[str]
) -> dict[Problem, Contenders]:
    operation = operation_of(next(iter(runs_as)))
    kernels = operation.space

    def picked(problem: Problem) -> Instance:
        if (instance := pick(problem, gpu)).family not in kernels.families:
            message = f"the selector picks {instance}, which is not one of gemmpick's kernels"
            raise InputError(message)
        return instance

    chooser = Chooser(kernels.instances() if EXHAUSTIVE in peers else (), gpu, operation.name)
    tuners = [name for name in peers if name in TUNERS]
    few, entries = [runs_as[each] for each in sampled(list(runs_as), SLOW_SAMPLE)], {}
    for problem in runs_as.values():
        vendor, plain = VENDOR, None
        twin = comparisons.plain_twin(problem)
        if twin != problem:  # otherwise torch's time would include copying the weight back
            vendor = comparisons.on_plain_weight(VENDOR)
            plain = comparisons.on_plain_weight(picked(twin))
        here = [name for name in tuners if name not in SLOW_TUNERS or problem in few]
        entries[problem] = Contenders(picked(problem), vendor, plain, here, chooser.tuned(problem))
    return entries
