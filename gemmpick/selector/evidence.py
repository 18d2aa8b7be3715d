"""How sure a pick is, and the measured problems that are most like its own."""

import math
from typing import Any, NamedTuple

from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import VENDOR_FAMILY, Instance
from gemmpick.core.steps import inputs_of
from gemmpick.selector.ranges import far_sizes
from gemmpick.selector.ranker import MEASURED, MODEL, Ranker

_NEAREST_SHOWN = 3


class Lead(NamedTuple):
    """How much faster than `over` the pick is predicted to be: 0.1 is 1.1 times as fast."""

    over: str
    predicted: float
    by_trees: float
    by_network: float | None
    needed: float  # by the margin of the vendor, where that is `over`


class Evidence(NamedTuple):
    confidence: str | None  # measured, high or low. None where no model made the pick
    lead: Lead | None
    far: dict[str, float]  # as `far_sizes` gives it
    nearest: dict[Any, Instance]  # measured problems with their winners, the nearest first


def evidence(ranker: Ranker, problem: Any, gpu: Gpu) -> Evidence:
    file, ranked = ranker.file, ranker.ranked(problem, gpu, None)
    listed = ranker.neighbours.nearest(problem, _NEAREST_SHOWN) if file.measured else []
    nearest = {each: file.instances[file.measured[each]] for each in listed}
    basis = ranked[0][1] if ranked else None
    if basis != MODEL or not (scorer := ranker.scorer_for(problem)):
        return Evidence(MEASURED if basis == MEASURED else None, None, {}, nearest)
    far = far_sizes(scorer.model.ranges, problem)
    pick, *others = (instance for instance, its in ranked if its == MODEL)
    if not others:
        return Evidence(None, None, far, nearest)

    vendors = (each for each in others if each.family == VENDOR_FAMILY != pick.family)
    rival = next(vendors, others[0])
    legal = ranker.filter.legal(problem, inputs_of(problem), gpu)
    leads = scorer.leads(problem, gpu, legal, pick, rival)
    _, by_trees, by_network, needed = leads
    # On validation shapes, a lead that only one learner sees is wrong five times as often.
    is_sure = not far and all(each > needed for each in (by_trees, by_network) if each is not None)
    shares: list[Any] = [None if each is None else math.expm1(min(each, 100)) for each in leads]
    return Evidence("high" if is_sure else "low", Lead(rival.name, *shares), far, nearest)
