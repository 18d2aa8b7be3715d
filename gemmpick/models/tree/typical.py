"""Untimed problems from the collector's own sampler, for the tree to learn on.

Varying the training problems one size at a time loses what ties real sizes together, such as the
square scores of attention.
"""

from collections import Counter
from collections.abc import Sequence

from gemmpick.core.key import DENSE
from gemmpick.core.problem import Problem
from gemmpick.dataset.kinds import kinds_of
from gemmpick.kernels.dense import sampling
from gemmpick.models.settings import TrainingSettings
from gemmpick.models.split import Split
from gemmpick.models.timings import Timings

_FEWEST_PROBLEMS = 1000  # a smaller dataset says too little about the sampler's whole range
_SHARE_OF_EXAMPLES = 0.7  # at most
_PER_SEED = 2000  # one long sample would run out of round shapes, as it repeats none


def typical_problems(training: Timings, split: Split, settings: TrainingSettings) -> list[Problem]:
    """Like the timed ones, and none that `split` would hold out. Only dense GEMM has them."""
    known = len(training.problems)
    if known < _FEWEST_PROBLEMS or training.problems[0].operation != DENSE:
        return []
    wanted = _SHARE_OF_EXAMPLES * min(
        settings.examples_per_problem * known, settings.synthetic_problems
    )
    problems = _sampled_like(training.problems, wanted, settings.seed)
    return [each for each, out in zip(problems, split.held_out(problems), strict=True) if not out]


def _sampled_like(examples: Sequence[Problem], wanted: float, seed: int) -> list[Problem]:
    """In the layouts of `examples` and their shares of dtypes, and as long as their longest."""
    max_side = max(sampling.MAX_SIDE, *(max(each.m, each.n, each.k) for each in examples))
    kinds, _ = kinds_of(examples)
    problems: list[Problem] = []
    for dtype, count in sorted(Counter(each.dtype for each in examples).items()):
        layouts = [layout for layout, own in kinds if own == dtype]
        left = round(wanted * count / len(examples))
        while left > 0:
            own_seed = (seed + 1) * 10**7 + len(problems)
            problems += sampling.sample(
                min(left, _PER_SEED), own_seed, [dtype], layouts, (), max_side
            )
            left -= _PER_SEED
    return problems
