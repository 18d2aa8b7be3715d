"""Deciding how often each contender is timed."""

import random
import statistics
from collections.abc import Callable, Collection, Iterable, Mapping

_CLOSE = 1.35  # within this factor of the best, one timing is not enough to rule a contender out
_FINALISTS = 8


def race(
    stopwatches: Mapping[str, Callable[[], float]],
    favoured: Collection[str],
    rounds: int,
    shuffler: random.Random,
    guests: Mapping[str, Callable[[], float]] | None = None,
) -> tuple[dict[str, float], dict[str, float]]:
    """The times to choose a winner on, and separate times of the finalists to score it on.

    Contenders take turns in shuffled order, so that a drifting clock favours none of them.
    `guests` join the finalists without taking a place from any.
    """
    guests = guests or {}
    everyone = {**stopwatches, **guests}

    def timed(names: Iterable[str], turns: int) -> dict[str, float]:
        samples: dict[str, list[float]] = {name: [] for name in names}
        order = list(samples)
        for _ in range(turns):
            shuffler.shuffle(order)
            for name in order:
                samples[name].append(everyone[name]())
        return {name: statistics.median(values) for name, values in samples.items()}

    times = timed(stopwatches, 1)
    limit = _CLOSE * min(times.values(), default=0.0)
    times |= timed([name for name in times if times[name] <= limit], 2)
    fastest = sorted(times, key=times.__getitem__)[:_FINALISTS]
    finalists = [name for name in times if name in fastest or name in favoured] + list(guests)
    times |= timed(finalists, rounds)
    return times, timed(finalists, rounds)
