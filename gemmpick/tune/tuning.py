"""The measuring half of `tune`: the audit set, then guided rounds."""

import hashlib
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from gemmpick.collect.source import Job, TimingSource
from gemmpick.core.dtypes import ITEM_BYTES
from gemmpick.core.gpu import Gpu
from gemmpick.core.problem import Problem
from gemmpick.dataset import Dataset, Setup, Sweep
from gemmpick.models.regressor import Regressor
from gemmpick.models.timings import Timings
from gemmpick.models.transfer import some
from gemmpick.selector.installed import data_folder
from gemmpick.selector.picking import Selector
from gemmpick.tune.budget import Budget, largest_by
from gemmpick.tune.guidance import GuidedSampler, starting_model
from gemmpick.tune.sweep_store import InstanceSpace, SweepStore, timings_of
from gemmpick.tune.user_selectors import card_key, serving

Result = TypeVar("Result")

WORKLOAD_FILE = "workload.parquet"
_LIKELY_PICKS = 3
_FIRST_PRIOR_PROBLEMS = 80


class TuneRequest(NamedTuple):
    workload: Mapping[Problem, int]
    audit: Sequence[Problem]
    pool: Sequence[Problem]  # the guide chooses among these
    space: InstanceSpace
    known: Dataset  # another card's timings, to start from
    budget: Budget
    excluded: Collection[tuple[int, int, int]] = ()  # shapes that may not be sampled


class TuneTimings(NamedTuple):
    """All that this run and earlier ones have measured. No audit shape is among the others."""

    setup: Setup
    prior: Regressor
    audit: list[Sweep]
    workload: list[Sweep]
    guided: list[Sweep]


def timings_folder(setup: Setup, space: InstanceSpace) -> Path:
    """Timings that cannot be compared, as after a change of torch or kernels, are kept apart."""
    comparable = [setup.method, *map(setup.versions.get, ("torch", "triton", "cublas"))]
    comparable += [*sorted(map(str, space.instances)), *sorted(space.digests.values())]
    digest = hashlib.sha256(repr(comparable).encode()).hexdigest()[:8]
    return Path(data_folder(), "timings", f"{card_key(setup.gpu)}-{digest}")


def measure(source: TimingSource, request: TuneRequest, say: Callable[[str], None]) -> TuneTimings:
    """The workload's timings are those that `shortlists.measure` has left."""
    setup, budget = source.setup, request.budget
    folder = timings_folder(setup, request.space)
    with ExitStack() as stack:
        audit, workload, guided = (
            stack.enter_context(SweepStore.opened(folder / name, source, request.space))
            for name in ("audit.parquet", WORKLOAD_FILE, "guided.parquet")
        )
        starting = _in_background(partial(prior_for, request, setup.gpu))

        seen = {*request.known.problems, *request.workload, *_problems(workload, guided)}
        trained = {problem[:3] for problem in seen}
        jobs = audit.exhaustive(each for each in request.audit if each[:3] not in trained)
        say(f"Compiling, and timing every instance on {len(jobs):,} audit problems ...")
        audit.measure(_with_likely_picks(jobs, setup.gpu), budget.audit_end)
        if left := len(audit.exhaustive(job.problem for job in jobs)):
            say(f"No time was left for {left:,} of them, of the rarest layouts and alignments.")
        audited = [sweep for sweep in audit.sweeps if sweep.problem[:3] not in trained]

        reserved = {each[:3] for each in (*request.audit, *_problems(audit), *request.workload)}
        prior = starting.result()
        guide = GuidedSampler(prior, [each for each in request.pool if each[:3] not in reserved])

        def next_round(sweeps: list[Sweep]) -> list[Job]:
            so_far = timings_of(sweeps + workload.sweeps, setup, request.space.instances)
            return guide.next_round(so_far and so_far.usable())

        # Each round is chosen during the one before it, so that the card seldom waits.
        jobs = next_round(guided.sweeps) if time.monotonic() < budget.measuring_end else []
        while jobs:
            coming = _in_background(partial(next_round, list(guided.sweeps)))
            say(f"Timing the likeliest instances on {len(jobs):,} more problems ...")
            guided.measure(jobs, budget.measuring_end)
            wait([coming], max(0, budget.measuring_end - time.monotonic()))
            jobs = coming.result() if time.monotonic() < budget.measuring_end else []
    return TuneTimings(setup, prior, audited, workload.sweeps, guided.sweeps)


def _with_likely_picks(jobs: Sequence[Job], gpu: Gpu) -> list[Job]:
    """As finalists, so that one stalled timing of a pick does not decide a promotion."""
    ranking = Selector(serving(gpu)).ranking
    return [
        job._replace(finalists=(*job.finalists, *map(str, ranking(job.problem)[:_LIKELY_PICKS])))
        for job in jobs
    ]


def _in_background(work: Callable[[], Result]) -> Future[Result]:
    """Not waited for on leaving, so that Ctrl-C saves the timings at once."""
    thread = ThreadPoolExecutor(1)
    future = thread.submit(work)
    thread.shutdown(wait=False)
    return future


def _problems(*stores: SweepStore) -> list[Problem]:
    return [sweep.problem for store in stores for sweep in store.sweeps]


def prior_for(request: TuneRequest, gpu: Gpu) -> Regressor:
    known, measured_on = Timings.of(request.known), request.known.gpu or gpu
    widths = {ITEM_BYTES[problem.dtype] for problem in (*request.pool, *request.workload)}
    alike = np.array([ITEM_BYTES[problem.dtype] in widths for problem in known.problems])
    known = known.where(alike) if alike.any() else known
    return largest_by(
        request.budget.prior_end,
        lambda count: starting_model(some(known, count), measured_on, gpu, request.space.instances),
        _FIRST_PRIOR_PROBLEMS,
        len(known.problems),
    )
