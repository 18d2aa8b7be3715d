"""Finding the fastest instance for each of a user's own problems."""

import time
from collections.abc import Callable, Mapping, Sequence
from itertools import chain, islice

from gemmpick.collect.choosing import TUNED, Chooser
from gemmpick.collect.collector import contenders
from gemmpick.collect.source import Job, TimingSource
from gemmpick.core.errors import InputError
from gemmpick.core.instance import VENDOR
from gemmpick.core.problem import Problem
from gemmpick.kernels import operation_named
from gemmpick.models.timings import Timings
from gemmpick.tune.budget import Budget
from gemmpick.tune.sweep_store import InstanceSpace, SweepStore, instances_in_words, timings_of
from gemmpick.tune.tuning import WORKLOAD_FILE, timings_folder

FIRST, WIDER = 3, 12  # instances that are timed beside the vendor, before all the rest are
_BATCH = 1000


def shortlist(chooser: Chooser, problem: Problem, count: int | None) -> Job:
    """Times the vendor and the first `count` other instances. With None, all that may be tuned."""
    ranked = chooser.ranked(problem, 2 * WIDER)
    # The current pick is timed even where the collector would skip it.
    pick = [each for each in islice(ranked, 1) if each.legality.admits(problem)]
    allowed = (each for each in ranked if contenders(problem, [each]))
    others = (each for each in chain(pick, allowed) if each != VENDOR)
    instances = (VENDOR, *islice(others, WIDER if count is None else count))
    if count is None or len(instances) <= count:  # the selectors may rank too few
        every = dict.fromkeys([*instances, *chooser.tuned(problem)])
        instances = tuple(islice(every, None if count is None else 1 + count))
    # As finalists, the likeliest are not eliminated by one stalled timing.
    return Job(problem, instances, tuple(map(str, instances[: 1 + FIRST])))


def measure(
    source: TimingSource,
    counts: Mapping[Problem, int],
    space: InstanceSpace,
    budget: Budget,
    say: Callable[[str], None],
) -> Timings:
    """Times ever longer shortlists while there is time, on the costliest problems first.

    The result also holds the workloads of earlier runs.
    """
    gpu = source.setup.gpu
    roofline_us = operation_named(space.operation).roofline_us
    problems = sorted(counts, key=lambda problem: -counts[problem] * roofline_us(problem, gpu))
    chooser = Chooser(space.instances, gpu, space.operation)
    passes: Sequence[tuple[int | None, str, float]] = (
        (FIRST, f"the first {FIRST} instances", budget.promoting_start),
        (WIDER, f"the first {WIDER}", budget.workload_end),
        (None, instances_in_words(space, TUNED), budget.workload_end),
    )
    if not chooser.is_ranked:
        passes = passes[-1:]
    with SweepStore.opened(
        timings_folder(source.setup, space) / WORKLOAD_FILE, source, space
    ) as store:
        for count, words, deadline in passes:
            for start in range(0, len(problems), _BATCH):
                if time.monotonic() >= deadline:
                    break
                if not start:
                    say(f"Timing {words} on the workload's {len(problems):,} problems ...")
                jobs = (shortlist(chooser, x, count) for x in problems[start : start + _BATCH])
                store.measure(store.unfinished(jobs, any_sample=count is None), deadline, counts)
    if (timings := timings_of(store.sweeps, source.setup, space.instances)) is None:
        raise InputError(
            "none of the workload's problems was timed. Compiled kernels are kept: run the "
            "command again, or give it more --minutes"
        )
    return timings.usable()
