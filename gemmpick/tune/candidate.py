"""The training half of `tune`: from what was measured to a selector."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gemmpick.core.errors import InputError
from gemmpick.core.instance import Instance
from gemmpick.core.problem import Problem
from gemmpick.dataset import Dataset, Sweep
from gemmpick.dataset.kinds import kinds_of
from gemmpick.kernels.common.tiles import intersect
from gemmpick.models.checked_forms import checked_forms
from gemmpick.models.fitting import with_model
from gemmpick.models.regressor import Regressor
from gemmpick.models.settings import TrainingSettings
from gemmpick.models.timings import Timings
from gemmpick.models.transfer import AdaptedRegressor, some
from gemmpick.selector.file import SelectorFile
from gemmpick.selector.measured import on_kinds, with_instances, with_winners
from gemmpick.selector.picking import Selector
from gemmpick.tune.sweep_store import InstanceSpace, timings_of
from gemmpick.tune.tuning import TuneRequest, TuneTimings
from gemmpick.tune.user_selectors import shipped

Kind = tuple[str, str]

FEWEST_AUDITED = 20
_STEPS_PER_SECOND = 10  # of the network, for each second of the budget
_MOST_LEARNT_PER_SECOND = 50  # problems. Earlier runs may have left more than there is time for


class Candidate(NamedTuple):
    file: SelectorFile  # with none of the workload's winners in it yet
    winners: dict[Problem, Instance]
    audit: Timings
    workload: Timings


def candidate(measured: TuneTimings, request: TuneRequest, current: SelectorFile) -> Candidate:
    """A new model for the audited kinds. On other kinds, `current` keeps its picks.

    Of the audit set, only what ran and what failed reaches the selector, and never a time.
    """
    setup, space = measured.setup, request.space.instances
    sweeps = measured.guided + measured.workload
    # A library has one binary of a kernel for all the cards of one compute capability.
    checked = None
    for known in request.known_of_cards_like(setup.gpu):
        checked = checked_forms(known, checked)
    whole = timings_of(measured.audit + sweeps, setup, space, checked)
    if whole is None:
        raise _too_little(0, 0)
    audit, training, workload = (
        _part(whole, each) for each in (measured.audit, sweeps, measured.workload)
    )
    if len(audit.problems) < FEWEST_AUDITED or not training.problems:
        raise _too_little(len(audit.problems), len(training.problems))
    learnt = some(training, int(_MOST_LEARNT_PER_SECOND * request.budget.seconds))
    steps = int(_STEPS_PER_SECOND * request.budget.seconds)
    if measured.prior:
        regressor: Regressor = AdaptedRegressor.of(measured.prior, learnt, 0, steps)
    else:
        regressor = Regressor.fit(learnt, setup.gpu, TrainingSettings(network_steps=steps))
    file = with_model(regressor, whole, setup.gpu)
    about = {
        "dataset": Dataset.from_sweeps(setup, space, sweeps).digest(),
        "started_from": measured.prior and measured.prior.model.card,
        "training_problems": len(learnt.problems),
        "versions": setup.versions,
        "method": setup.method,
        "family_digests": dict(request.space.digests),
    }
    file = overlaid(_with_present_limits(current, space), file, kinds_of(audit.problems)[0])
    earlier = _earlier_winners(current, request.space).items()
    file = with_winners(file, {x: winner for x, winner in earlier if x not in file.measured})
    return Candidate(file._replace(about=about), workload.fastest_instances, audit, workload)


def without(file: SelectorFile, names: Collection[str]) -> SelectorFile:
    """The named instances become legal nowhere."""
    instances = (on_kinds(each, ()) if each.name in names else each for each in file.instances)
    return file._replace(instances=tuple(instances))


def overlaid(rest: SelectorFile, file: SelectorFile, kinds: Collection[Kind]) -> SelectorFile:
    """Picks as the model of `file` does on `kinds`, and as `rest` does on others."""

    def part(whole: SelectorFile, inside: bool) -> SelectorFile:
        def kept(own: Iterable[Kind]) -> tuple[Kind, ...]:
            return tuple(kind for kind in own if (kind in kinds) == inside)

        return whole._replace(
            instances=tuple(
                each if each.legality.kinds is None else on_kinds(each, kept(each.legality.kinds))
                for each in whole.instances
            ),
            measured={p: at for p, at in whole.measured.items() if kept([p.kind])},
            models=tuple(replace(m, kinds=kept(m.kinds)) for m in whole.models if kept(m.kinds)),
        )

    own, others = part(file, inside=True), part(rest, inside=False)
    # An instance has one set of bounds, and each side's say where it has been checked.
    new = {each.name: each for each in own.instances if each.legality.kinds}
    bounded = (
        _within(each, new[each.name]) if each.name in new else each for each in others.instances
    )
    both = with_instances(others._replace(instances=tuple(bounded)), own.instances)._replace(
        models=own.models + others.models, keys=file.keys
    )
    return with_winners(both, {problem: own.instances[at] for problem, at in own.measured.items()})


def _with_present_limits(file: SelectorFile, space: Iterable[Instance]) -> SelectorFile:
    """A kernel's limits may have changed since the selector was made. Its kinds are kept."""
    present = {each.name: each for each in space}
    return file._replace(
        instances=tuple(
            each if each.legality.kinds is None else _within(each, present.get(each.name, each))
            for each in file.instances
        )
    )


def _within(instance: Instance, other: Instance) -> Instance:
    """`other`, on the kinds of `instance`. If there are any, the bounds of both hold."""
    kinds, bounds = instance.legality.kinds, other.legality.bounds
    if kinds:
        both = *bounds, *instance.legality.bounds
        bounds = intersect(*({name: (least, most)} for name, least, most in both))
    return other._replace(legality=other.legality._replace(kinds=kinds, bounds=bounds))


def _earlier_winners(current: SelectorFile, space: InstanceSpace) -> dict[Problem, Instance]:
    """Of workloads that were tuned with the same kernels, perhaps on another machine."""
    if not current.about.get("family_digests", {}).items() <= space.digests.items():
        return {}
    # A shipped selector's winners may be another card's, and are of nobody's workload.
    packaged = Selector(shipped(current.gpu, space.operation)).measured
    return {
        problem: winner
        for problem, winner in Selector(current).measured.items()
        if winner != packaged.get(problem) and winner.legality.admits(problem)
    }


def _too_little(audited: int, others: int) -> InputError:
    return InputError(
        f"too little was timed to train and check a selector: {audited} audit problems, of at "
        f"least {FEWEST_AUDITED}, and {others} others. Timings and compiled kernels are kept: "
        "run the command again, or give it more --minutes"
    )


def _part(whole: Timings, sweeps: list[Sweep]) -> Timings:
    problems = {sweep.problem for sweep in sweeps}
    return whole.where(np.array([problem in problems for problem in whole.problems])).usable()
