"""Deciding how often each contender is timed."""

import random
import statistics
from collections.abc import Callable, Collection, Iterable, Mapping

_CLOSE = 1.35  # within this factor of the best, one timing is not enough to rule a contender out
_FAR = 4  # a finalist that is this many times past that limit gets only one more timing
_FINALISTS = 8
_LONGEST_STALL_US = 1000  # missing the limit by more than this cannot be due to a stall
_AGREEING = 1.05  # of two timings further apart than this, one may have stalled


def race(
    stopwatches: Mapping[str, Callable[[], float]],
    favoured: Collection[str],
    rounds: int,
    shuffler: random.Random,
    comparisons: Mapping[str, Callable[[], float]] | None = None,
    sampled: Collection[str] = (),
) -> tuple[dict[str, float], dict[str, float]]:
    """The times to choose a winner on, and separate times of the finalists to score it on.

    Contenders take turns in shuffled order, so that a drifting clock favours none of them.
    `comparisons` join the finalists without taking a place from any. `sampled` are too many to
    confirm: each is timed twice, and again only as a finalist.
    """
    comparisons = comparisons or {}
    all_stopwatches = {**stopwatches, **comparisons}

    def timed(names: Iterable[str], turns: int) -> dict[str, float]:
        samples: dict[str, list[float]] = {name: [] for name in names}
        order = list(samples)
        for _ in range(turns):
            shuffler.shuffle(order)
            for name in order:
                samples[name].append(all_stopwatches[name]())
        for name, values in samples.items():
            # The median of two is their mean, which would keep half of a stall.
            if turns == 2 and max(values) > _AGREEING * min(values):
                values.append(all_stopwatches[name]())
        return {name: statistics.median(values) for name, values in samples.items()}

    times = timed(stopwatches, 1)
    limit = _CLOSE * min(times.values(), default=0.0)
    # One timing may have stalled. A stall only adds time, so the lesser of two counts.
    stalled = (name for name in times if times[name] <= limit + _LONGEST_STALL_US)
    to_repeat = [name for name in stalled if name in sampled or times[name] > limit]
    times |= {name: min(times[name], again) for name, again in timed(to_repeat, 1).items()}
    times |= timed([name for name in times if times[name] <= limit and name not in sampled], 2)
    fastest = sorted(times, key=times.__getitem__)[:_FINALISTS]
    finalists = [name for name in times if name in fastest or name in favoured] + list(comparisons)
    # More timings of one that is this far behind would take most of the race, and decide nothing.
    far = _FAR * limit + _LONGEST_STALL_US
    behind = [name for name in finalists if times.get(name, 0) > far]
    close = [name for name in finalists if name not in behind]
    times |= timed(close, rounds)
    return times, timed(close, rounds) | timed(behind, 1)
