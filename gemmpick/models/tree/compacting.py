"""A compact selector from a selector file alone, for `export --compact`."""

import random
from collections import Counter
from typing import Any

from gemmpick.core.errors import InputError
from gemmpick.core.operation import BuiltInOperation
from gemmpick.kernels import operation_in, operation_named
from gemmpick.models.settings import TrainingSettings
from gemmpick.models.split import Split
from gemmpick.models.tree.compact import MOST_PREDICTED, distilled, predicted_timings
from gemmpick.models.tree.typical import typical_problems
from gemmpick.selector.file import SelectorFile

_PROBLEMS_PER_KIND = 300  # are sampled where a collected selector lists fewer


def compacted(file: SelectorFile, settings: TrainingSettings) -> SelectorFile:
    """The tree that `train --compact` would distil, with predictions in place of timings."""
    is_collected = bool(file.about.get("family_digests"))
    name = operation_in(file) if is_collected else None
    problems = _examples(file, operation_named(name) if name else None)
    if not problems:
        raise InputError("this selector lists no problem to distil a tree on: use train --compact")
    if any(model.costs.is_pooled.any() for model in file.models):
        problems = random.Random(settings.seed).sample(problems, min(len(problems), MOST_PREDICTED))
    predicted = predicted_timings(file, problems)
    # The sampler knows nothing of where foreign timings came from.
    typical = typical_problems(predicted, Split(share=0), settings) if is_collected else []
    tree = distilled(file, predicted, predicted, settings, typical, predicted)
    return tree._replace(about=file.about)


def _examples(file: SelectorFile, operation: BuiltInOperation | None) -> list[Any]:
    problems, listed = list(file.measured), Counter(problem.kind for problem in file.measured)
    for layout, dtype in sorted({kind for model in file.models for kind in model.kinds}):
        if operation and (count := _PROBLEMS_PER_KIND - listed[layout, dtype]) > 0:
            # A key's kind has no layout, and names more than a dtype.
            dtypes, layouts = ([dtype], [layout]) if layout else (operation.dtypes, [])
            problems += operation.sample(count, len(problems), dtypes, layouts)
    return problems
