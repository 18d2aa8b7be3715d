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
    value = training.efficiency * training.weights[:, None]
    chosen = [] if whole.vendor is None else [whole.vendor]
    while len(chosen) < size:
        held = value[:, chosen].max(axis=1, initial=0, keepdims=True)
        gains = np.maximum(value - held, 0).mean(axis=0)
        if gains.max() < least_gain:
            break
        chosen.append(int(gains.argmax()))

    kinds, kind_of = kinds_of(whole.problems)
    timed = whole.timed
    by_kind = [timed[kind_of == at].any(axis=0) for at in range(len(kinds))]
    needs = np.vstack([*by_kind, timed[whole.failed.any(axis=1)]])
    needs = needs[needs.any(axis=1)]
    while len(needs := needs[~needs[:, chosen].any(axis=1)]):
        chosen.append(int(np.lexsort((value.mean(axis=0), needs.sum(axis=0)))[-1]))
    return sorted(chosen)
