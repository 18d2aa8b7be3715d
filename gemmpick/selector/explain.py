"""Why an instance was picked, in words."""

import math
from typing import Any, NamedTuple

from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import VENDOR_FAMILY, Instance
from gemmpick.core.steps import inputs_of
from gemmpick.selector.ranges import far_sizes
from gemmpick.selector.ranker import MEASURED, MODEL, NEAREST, TWIN, Ranker


class Explanation(NamedTuple):
    path: list[str]  # what decided: a timing, predicted times, or the features that the tree asked
    excluded: dict[str, list[str]]  # the names of the instances that cannot run, by the reason


def explain(ranker: Ranker, problem: Any, gpu: Gpu, baseline: Instance | None) -> Explanation:
    excluded: dict[str, list[str]] = {}
    legal = ranker.filter.legal(problem, inputs_of(problem), gpu)
    for position, instance in enumerate(ranker.file.instances):
        if not legal >> position & 1 and (reason := why_excluded(instance, problem, gpu)):
            excluded.setdefault(reason, []).append(instance.name)
    return Explanation(_reasons(ranker, problem, gpu, baseline), excluded)


def _reasons(ranker: Ranker, problem: Any, gpu: Gpu, baseline: Instance | None) -> list[str]:
    if not (ranked := ranker.ranked(problem, gpu, None, baseline)):
        return []
    _, basis = ranked[0]
    if basis == MEASURED:
        return ["it was the fastest when this problem was timed"]
    if basis == TWIN:
        return ["torch was the fastest when this problem was timed, and runs this same kernel"]
    if basis == NEAREST:
        return ["it won the nearest listed problem"]
    if basis == MODEL:
        return _predictions(ranker, problem, gpu, [instance for instance, _ in ranked], baseline)
    return _splits(ranker, problem, gpu)


def _predictions(
    ranker: Ranker, problem: Any, gpu: Gpu, ranking: list[Instance], baseline: Instance | None
) -> list[str]:
    vendors = [each for each in ranking if each.family == VENDOR_FAMILY]
    shown = list(dict.fromkeys(ranking[:2] + vendors[:1]))
    times = ranker.predicted_us(problem, gpu, shown, baseline) or []
    reasons = [
        f"{each.name} is predicted to take {time:.1f} µs"
        for each, time in zip(shown, times, strict=True)
        if not math.isnan(time)
    ]
    scorer = ranker.scorer_for(problem)
    for name, nearest in far_sizes(scorer.model.ranges if scorer else {}, problem).items():
        reasons.append(
            f"the problem is far from all training data: {name} is {problem.as_dict()[name]}, "
            f"and the nearest that was timed is {nearest:.15g}"
        )
    if ranking[0] == baseline:
        reasons.append("it is the kernel that torch runs, and is launched sooner")
    if ranking[0] in vendors and min(times) < times[0]:
        reasons.append(f"the gain over {ranking[0].name} is within the model's uncertainty")
    return reasons


def _splits(ranker: Ranker, problem: Any, gpu: Gpu) -> list[str]:
    tree = ranker.file.tree
    path: list[tuple[int, float]] = []
    ranker.walker.leaf(inputs_of(problem), gpu, path)
    thresholds: dict[tuple[str, float], list[float]] = {}
    for split, value in path:
        name = tree.names[tree.feature[split]]
        thresholds.setdefault((name, value), []).append(tree.threshold[split])
    return [
        f"{name} is {value:.7g}: {_range_in_words(value, own)}"
        for (name, value), own in thresholds.items()
    ]


def _range_in_words(value: float, thresholds: list[float]) -> str:
    limits = {
        "above": max((each for each in thresholds if each < value), default=None),
        "at most": min((each for each in thresholds if each >= value), default=None),
    }
    return " and ".join(f"{word} {x:.7g}" for word, x in limits.items() if x is not None)


def why_excluded(instance: Instance, problem: Any, gpu: Gpu) -> str | None:
    legality = instance.legality
    if legality.kinds is not None and problem.kind not in legality.kinds:
        return f"not known to run {' '.join(problem.kind).strip()}"
    if gpu.capability < legality.capability:
        return f"needs compute capability {legality.capability / 10}"
    if gpu.shared_bytes < legality.shared_bytes:
        return f"needs more than the card's {gpu.shared_bytes} bytes of shared memory"
    for name, least, most in legality.bounds:
        if not least <= (value := problem.quantity(name)) <= most:
            limit = f"at least {least}" if value < least else f"at most {most}"
            return f"{name} is {value:.15g}, and must be {limit}"
    return None
