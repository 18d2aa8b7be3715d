"""Untimed problems from the collector's own sampler, for the tree to learn on.

Varying the training problems one size at a time loses what ties real sizes together, such as the
square scores of attention.
"""

from collections import Counter

from gemmpick.collect import shapes
from gemmpick.models.settings import Settings
from gemmpick.models.split import Split
from gemmpick.models.timings import Timings, kinds_of
from gemmpick.problem import Problem

_FEWEST_PROBLEMS = 1000  # a smaller dataset says too little about the sampler's whole range
_PER_PROBLEM = 70
_MOST_SHARE = 0.7  # of the lesson
_PER_SEED = 2000  # one long sample would run out of round shapes, as it repeats none


def typical_problems(training: Timings, split: Split, settings: Settings) -> list[Problem]:
    """Of the timed layouts and dtypes, in their shares, and none that `split` would hold out."""
    known = len(training.problems)
    if known < _FEWEST_PROBLEMS:
        return []
    wanted = min(_PER_PROBLEM * known, _MOST_SHARE * settings.synthetic_problems)
    kinds, _ = kinds_of(training.problems)
    problems: list[Problem] = []
    for dtype, count in sorted(Counter(each.dtype for each in training.problems).items()):
        layouts = [layout for layout, own in kinds if own == dtype]
        left = round(wanted * count / known)
        while left > 0:
            seed = (settings.seed + 1) * 10**7 + len(problems)
            problems += shapes.sample(min(left, _PER_SEED), seed, [dtype], layouts)
            left -= _PER_SEED
    return [each for each, out in zip(problems, split.held_out(problems), strict=True) if not out]
