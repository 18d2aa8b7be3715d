"""Why an instance was picked, in words."""

import math
from typing import NamedTuple

from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import VENDOR_FAMILY, Instance
from gemmpick.core.problem import Problem
from gemmpick.core.quantities import quantities
from gemmpick.selector.features import NAMES, problem_features
from gemmpick.selector.plan import PickPlan
from gemmpick.selector.tables import Tables


class Explanation(NamedTuple):
    path: list[str]  # what decided: a timing, predicted times, or the features that the tree asked
    excluded: dict[str, list[str]]  # the names of the instances that cannot run, by the reason


def explain(tables: Tables, problem: Problem, gpu: Gpu) -> Explanation:
    excluded: dict[str, list[str]] = {}
    for instance in tables.file.instances:
        if reason := why_excluded(instance, problem, gpu):
            excluded.setdefault(reason, []).append(instance.name)
    return Explanation(_reasons(tables, problem, gpu), excluded)


def _reasons(tables: Tables, problem: Problem, gpu: Gpu) -> list[str]:
    plan, file = PickPlan(tables, problem, gpu), tables.file
    if not (ranking := plan.legal(*problem.sizes)):
        return []
    if problem in file.measured and file.instances[file.measured[problem]] == ranking[0]:
        return ["it was the fastest when this problem was timed"]
    if plan.ranker:
        return _predictions(plan, problem, ranking)
    if tables.neighbours:
        return ["it won the nearest listed problem"]
    return _path(tables, problem_features(problem, gpu))


def _predictions(plan: PickPlan, problem: Problem, ranking: list[Instance]) -> list[str]:
    vendors = [each for each in ranking if each.family == VENDOR_FAMILY]
    shown = list(dict.fromkeys(ranking[:2] + vendors[:1]))
    times = plan.predicted_us(problem.sizes, shown) or []
    reasons = [
        f"{each.name} is predicted to take {time:.1f} µs"
        for each, time in zip(shown, times, strict=True)
        if not math.isnan(time)
    ]
    if ranking[0] in vendors and min(times) < times[0]:
        reasons.append(f"the gain over {ranking[0].name} is within the model's uncertainty")
    return reasons


def _path(tables: Tables, features: tuple[float, ...]) -> list[str]:
    ranges: dict[int, tuple[float, float]] = {}
    splits, node = tables.splits, tables.root
    while node >= 0:
        feature, threshold, left, right = splits[node]
        above, at_most = ranges.get(feature, (-math.inf, math.inf))
        if features[feature] <= threshold:
            node, ranges[feature] = left, (above, min(at_most, threshold))
        else:
            node, ranges[feature] = right, (max(above, threshold), at_most)
    return [
        f"{NAMES[feature]} is {features[feature]:.7g}: {_range_in_words(*limits)}"
        for feature, limits in ranges.items()
    ]


def _range_in_words(above: float, at_most: float) -> str:
    limits = {"above": above, "at most": at_most}
    return " and ".join(f"{word} {x:.7g}" for word, x in limits.items() if math.isfinite(x))


def why_excluded(instance: Instance, problem: Problem, gpu: Gpu) -> str | None:
    legality = instance.legality
    if not legality._replace(bounds=()).admits(problem):
        return f"not known to run {problem.layout} {problem.dtype}"
    if gpu.capability < legality.capability:
        return f"needs compute capability {legality.capability / 10}"
    if gpu.shared_bytes < legality.shared_bytes:
        return f"needs more than the card's {gpu.shared_bytes} bytes of shared memory"
    numbers = quantities(problem)
    for name, least, most in legality.bounds:
        value = getattr(numbers, name)
        if not least <= value <= most:
            limit = f"at least {least}" if value < least else f"at most {most}"
            return f"{name} is {value}, and must be {limit}"
    return None
