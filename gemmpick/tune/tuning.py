"""The measuring half of `tune`: the audit set, then guided rounds."""

import hashlib
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from gemmpick.collect.choosing import TUNED, Chooser
from gemmpick.collect.source import Job, TimingSource
from gemmpick.core.dtypes import ITEM_BYTES
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import VENDOR
from gemmpick.core.problem import Problem
from gemmpick.dataset import Dataset, Outcome, Setup, Sweep
from gemmpick.dataset.loading import stored_at
from gemmpick.kernels import operation_of, shape_of
from gemmpick.models.regressor import Regressor
from gemmpick.models.timings import Timings
from gemmpick.models.transfer import some
from gemmpick.selector.installed import data_folder
from gemmpick.tune.budget import Budget, largest_by
from gemmpick.tune.guidance import GuidedSampler
from gemmpick.tune.starting_models import fitted_model, shipped_model
from gemmpick.tune.sweep_store import InstanceSpace, SweepStore, instances_in_words, timings_of
from gemmpick.tune.user_selectors import card_key

Result = TypeVar("Result")

WORKLOAD_FILE = "workload.parquet"
_LIKELY_PICKS = 3
_QUICK_LIKELIEST = 100  # of a large family, where a run is too short to time as many as tuned needs
_FIRST_PRIOR_PROBLEMS = 80
_UNGUIDED_BATCH = 100  # a batch runs one kind after another, so a long one would miss some kinds


class TuneRequest(NamedTuple):
    workload: Mapping[Problem, int]
    audit: Sequence[Problem]
    pool: Sequence[Problem]  # the guide chooses among these
    space: InstanceSpace
    known: Sequence[Dataset]  # other cards' timings, to start from. The first has the most shapes
    budget: Budget

    @property
    def audit_likeliest(self) -> int:
        """How many instances of a large family are timed on an audit problem."""
        return TUNED if self.budget.allows_full_audit(len(self.audit)) else _QUICK_LIKELIEST

    def known_of_cards_like(self, gpu: Gpu) -> list[Dataset]:
        """Those of its compute capability."""
        return [each for each in self.known if each.gpu and each.gpu.capability == gpu.capability]


class TuneTimings(NamedTuple):
    """All that this run and earlier ones have measured. No audit shape is among the others."""

    setup: Setup
    prior: Regressor | None
    audit: list[Sweep]
    workload: list[Sweep]
    guided: list[Sweep]


def timings_folder(setup: Setup, space: InstanceSpace) -> Path:
    """Timings that cannot be compared, as after a change of torch or kernels, are kept apart."""
    comparable = [setup.method, *map(setup.versions.get, ("torch", "triton", "cublas"))]
    comparable += [*sorted(map(str, space.instances)), *sorted(space.digests.values())]
    digest = hashlib.sha256(repr(comparable).encode()).hexdigest()[:8]
    return Path(data_folder(), "timings", f"{card_key(setup.gpu)}-{digest}")


def wrong_instances(folder: Path) -> set[str]:
    """Those that gave a wrong result in any run that wrote to this timings folder."""
    stored = filter(None, map(stored_at, folder.glob("*.parquet")))
    wrong = (each.rows["instance"][each.rows["outcome"] == Outcome.WRONG] for each in stored)
    return set(chain.from_iterable(wrong)) - {VENDOR.name}  # torch is the last resort


def measure(source: TimingSource, request: TuneRequest, say: Callable[[str], None]) -> TuneTimings:
    """The workload is not timed here. Its timings are those that `shortlists.measure` saved."""
    setup, budget = source.setup, request.budget
    folder = timings_folder(setup, request.space)
    with ExitStack() as stack:
        audit, workload, guided = (
            stack.enter_context(SweepStore.opened(folder / name, source, request.space))
            for name in ("audit.parquet", WORKLOAD_FILE, "guided.parquet")
        )
        starting = _in_background(partial(prior_for, request, setup.gpu))

        known = chain.from_iterable(each.problems for each in request.known)
        trained = set(map(shape_of, (*known, *request.workload, *_problems(workload, guided))))
        chooser = Chooser(request.space.instances, setup.gpu, request.space.operation)
        unseen = (each for each in request.audit if shape_of(each) not in trained)
        jobs = audit.unfinished(_wide_job(chooser, x, request.audit_likeliest) for x in unseen)
        timed = instances_in_words(request.space, request.audit_likeliest)
        say(f"Compiling, and timing {timed} on {len(jobs):,} audit problems ...")
        audit.measure(jobs, budget.audit_end)
        if left := len(audit.unfinished(jobs)):
            say(f"No time was left for {left:,} of them, of the rarest layouts and alignments.")
        audited = [sweep for sweep in audit.sweeps if shape_of(sweep.problem) not in trained]

        reserved = set(map(shape_of, (*request.audit, *_problems(audit), *request.workload)))
        pool = [each for each in request.pool if shape_of(each) not in reserved]
        if prior := starting.result():
            _measure_guided(GuidedSampler(prior, pool), guided, workload.sweeps, request, say)
        else:
            say("No model can guide the sampling. Timing every instance on more problems ...")
            for start in range(0, len(pool), _UNGUIDED_BATCH):
                if time.monotonic() < budget.measuring_end:
                    batch = pool[start : start + _UNGUIDED_BATCH]
                    jobs = guided.unfinished(_wide_job(chooser, x, _QUICK_LIKELIEST) for x in batch)
                    guided.measure(jobs, budget.measuring_end)
    return TuneTimings(setup, prior, audited, workload.sweeps, guided.sweeps)


def _measure_guided(
    guide: GuidedSampler,
    store: SweepStore,
    workload: list[Sweep],
    request: TuneRequest,
    say: Callable[[str], None],
) -> None:
    end = request.budget.measuring_end

    def next_round(sweeps: list[Sweep]) -> list[Job]:
        so_far = timings_of(sweeps + workload, store.source.setup, request.space.instances)
        return guide.next_round(so_far and so_far.usable())

    # Each round is chosen during the one before it, so that the card seldom waits.
    jobs = next_round(store.sweeps) if time.monotonic() < end else []
    while jobs:
        coming = _in_background(partial(next_round, list(store.sweeps)))
        say(f"Timing the likeliest instances on {len(jobs):,} more problems ...")
        store.measure(jobs, end)
        wait([coming], max(0, end - time.monotonic()))
        jobs = coming.result() if time.monotonic() < end else []


def _wide_job(chooser: Chooser, problem: Problem, likeliest: int) -> Job:
    """The current picks are finalists, so that one stalled timing decides no promotion."""
    picks = islice(chooser.ranked(problem, _LIKELY_PICKS), _LIKELY_PICKS)
    return Job(problem, tuple(chooser.tuned(problem, likeliest)), (VENDOR.name, *map(str, picks)))


def _in_background(work: Callable[[], Result]) -> Future[Result]:
    """Nothing waits for its thread, so that Ctrl-C saves the timings at once."""
    thread = ThreadPoolExecutor(1)
    future = thread.submit(work)
    thread.shutdown(wait=False)
    return future


def _problems(*stores: SweepStore) -> list[Problem]:
    return [sweep.problem for store in stores for sweep in store.sweeps]


def prior_for(request: TuneRequest, gpu: Gpu) -> Regressor | None:
    """The starting model: a shipped one, or else a fit to known problems of like dtypes.

    That fit takes as many problems as there is time for.
    """
    if not request.known:
        return None
    if shipped := shipped_model(request.known_of_cards_like(gpu), gpu, request.space):
        return shipped
    known, measured_on = Timings.of(request.known[0]), request.known[0].gpu or gpu
    widths = set(map(_item_bytes, (*request.pool, *request.workload)))
    alike = np.array([_item_bytes(problem) in widths for problem in known.problems])
    known = known.where(alike) if alike.any() else known
    return largest_by(
        request.budget.prior_end,
        lambda count: fitted_model(some(known, count), measured_on, gpu, request.space.instances),
        _FIRST_PRIOR_PROBLEMS,
        len(known.problems),
    )


def _item_bytes(problem: Problem) -> int:
    return ITEM_BYTES[operation_of(problem).work(problem).dtype]
