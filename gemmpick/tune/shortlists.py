"""Finding the fastest instance for each of a user's own problems."""

import time
from collections.abc import Callable, Mapping, Sequence
from itertools import chain

from gemmpick.collect.collector import contenders
from gemmpick.collect.source import Job, TimingSource
from gemmpick.core.errors import InputError
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import VENDOR, Instance
from gemmpick.core.problem import Problem
from gemmpick.kernels import DENSE, operation_named
from gemmpick.models.timings import Timings
from gemmpick.selector.cards import H100
from gemmpick.selector.picking import Selector
from gemmpick.tune import user_selectors
from gemmpick.tune.budget import Budget
from gemmpick.tune.sweep_store import InstanceSpace, SweepStore, timings_of
from gemmpick.tune.tuning import WORKLOAD_FILE, timings_folder

FIRST, WIDER = 3, 12  # instances that are timed beside the vendor, before all the rest are
_BATCH = 1000


class Shortlists:
    """Ranks as the card's selector does, and then as the H100's, which covers more."""

    def __init__(self, gpu: Gpu, space: Sequence[Instance], operation: str = DENSE) -> None:
        self._space = space
        self._by_name = {instance.name: instance for instance in space}
        self._selectors = (
            Selector(user_selectors.serving(gpu, operation)),
            Selector(user_selectors.shipped(H100, operation)),
        )

    @property
    def is_ranked(self) -> bool:
        """False for an operation that has no selector yet."""
        return any(len(each.file.instances) > 1 for each in self._selectors)

    def job(self, problem: Problem, count: int | None) -> Job:
        """Times the vendor and the first `count` other instances, or all with None."""
        rankings = chain.from_iterable(each.ranking(problem) for each in self._selectors)
        ranked = [self._by_name[each.name] for each in rankings if each.name in self._by_name]
        allowed = dict.fromkeys(contenders(problem, self._space))
        # The current pick is timed even where the collector would skip it.
        pick = [each for each in ranked[:1] if each.legality.admits(problem)]
        ours = dict.fromkeys([*pick, *(each for each in ranked if each in allowed), *allowed])
        instances = (VENDOR, *[each for each in ours if each != VENDOR][:count])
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
    shortlists = Shortlists(gpu, space.instances, space.operation)
    passes: Sequence[tuple[int | None, str, float]] = (
        (FIRST, f"the first {FIRST} instances", budget.promoting_start),
        (WIDER, f"the first {WIDER}", budget.workload_end),
        (None, "every instance", budget.workload_end),
    )
    if not shortlists.is_ranked:
        passes = ((None, "every instance", budget.workload_end),)
    with SweepStore.opened(
        timings_folder(source.setup, space) / WORKLOAD_FILE, source, space
    ) as store:
        for count, words, deadline in passes:
            for start in range(0, len(problems), _BATCH):
                if time.monotonic() >= deadline:
                    break
                if not start:
                    say(f"Timing {words} on the workload's {len(problems):,} problems ...")
                jobs = (shortlists.job(each, count) for each in problems[start : start + _BATCH])
                store.measure(store.unfinished(jobs), deadline, counts)
    if (timings := timings_of(store.sweeps, source.setup, space.instances)) is None:
        raise InputError(
            "none of the workload's problems was timed. Compiled kernels are kept: run the "
            "command again, or give it more --minutes"
        )
    return timings.usable()
