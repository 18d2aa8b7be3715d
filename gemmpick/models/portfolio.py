"""The few instances that between them are nearly as fast as the whole space."""

import numpy as np

from gemmpick.dataset.kinds import kinds_of
from gemmpick.models.timings import Timings

_LEAST_GAIN = 2e-5  # in mean efficiency: less is not worth a kernel to compile


def choose(
    training: Timings, whole: Timings, size: int, least_gain: float = _LEAST_GAIN
) -> list[int]:
    """Columns, chosen greedily on the times of `training`.

    Of `whole`, only what ran where is used: the portfolio may pass `size` so that every layout and
    dtype, and every problem on which something failed, has an instance that ran there.
    """
    problem_at, instance_at = training.problem_at, training.instance_at
    value = training.efficiency * training.weights[problem_at]

    def means(by_row: np.ndarray) -> np.ndarray:
        return np.bincount(instance_at, by_row, len(whole.instances)) / len(training.problems)

    chosen = [] if whole.vendor is None else [whole.vendor]
    held = np.zeros(len(training.problems))
    while len(chosen) < size:
        if chosen:
            rows = instance_at == chosen[-1]
            np.maximum.at(held, problem_at[rows], value[rows])
        gains = means(np.maximum(value - held[problem_at], 0))
        if gains.max() < least_gain:
            break
        chosen.append(int(gains.argmax()))

    kinds, kind_of = kinds_of(whole.problems)
    ran = whole.marking(whole.timed)
    by_kind = [ran[kind_of == at].any(axis=0) for at in range(len(kinds))]
    needs = np.vstack([*by_kind, ran[whole.failures.any(axis=1)]])
    needs = needs[needs.any(axis=1)]
    while len(needs := needs[~needs[:, chosen].any(axis=1)]):
        chosen.append(int(np.lexsort((means(value), needs.sum(axis=0)))[-1]))
    return sorted(chosen)
