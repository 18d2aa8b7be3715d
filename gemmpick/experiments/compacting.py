"""A compact selector from a selector file alone, for `export --compact`."""

import numpy as np

from gemmpick.core.errors import InputError
from gemmpick.core.problem import Problem
from gemmpick.kernels import DENSE, operation_named
from gemmpick.models.settings import TrainingSettings
from gemmpick.models.split import Split
from gemmpick.models.timings import Timings
from gemmpick.models.tree.compact import distilled, model_costs
from gemmpick.models.tree.typical import typical_problems
from gemmpick.selector.file import SelectorFile

_PROBLEMS_PER_KIND = 300  # are sampled where a collected selector lists fewer


def compacted(file: SelectorFile, settings: TrainingSettings) -> SelectorFile:
    """The tree that `train --compact` would distil, with predictions in place of timings."""
    is_collected = bool(file.about.get("family_digests"))
    problems = _examples(file, is_collected)
    if not problems:
        raise InputError("this selector lists no problem to distil a tree on: use train --compact")
    times = np.exp(model_costs(file, problems, range(len(file.instances))), dtype=float)
    counts, failed = np.ones(len(problems), int), np.zeros(times.shape, bool)
    predicted = Timings(problems, list(file.instances), counts, times, times, failed).usable()
    # The sampler knows nothing of where foreign timings came from.
    typical = typical_problems(predicted, Split(share=0), settings) if is_collected else []
    return distilled(file, predicted, predicted, settings, typical)._replace(about=file.about)


def _examples(file: SelectorFile, is_collected: bool) -> list[Problem]:
    problems = list(file.measured)
    for layout, dtype in sorted({kind for model in file.models for kind in model.kinds}):
        listed = sum(each.kind == (layout, dtype) for each in file.measured)
        if is_collected and listed < _PROBLEMS_PER_KIND:
            problems += operation_named(DENSE).sample(
                _PROBLEMS_PER_KIND - listed, len(problems), [dtype], [layout]
            )
    return problems
