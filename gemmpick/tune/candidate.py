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
from gemmpick.models.fitting import with_model
from gemmpick.models.regressor import Regressor
from gemmpick.models.settings import TrainingSettings
from gemmpick.models.timings import Timings
from gemmpick.models.transfer import AdaptedRegressor, some
from gemmpick.selector.file import SelectorFile
from gemmpick.selector.measured import on_kinds, with_instances, with_winners
from gemmpick.tune.sweep_store import timings_of
from gemmpick.tune.tuning import TuneRequest, TuneTimings
from gemmpick.tune.user_selectors import shipped

Kind = tuple[str, str]

FEWEST_AUDITED = 20
_STEPS_PER_SECOND = 10  # of the network, for each second of the budget
_MOST_LEARNT_PER_SECOND = 50  # problems, for each second of the budget: earlier runs may be long


class Candidate(NamedTuple):
    file: SelectorFile  # with none of the workload's winners in it yet
    winners: dict[Problem, Instance]
    audit: Timings
    workload: Timings


def candidate(measured: TuneTimings, request: TuneRequest) -> Candidate:
    """Of the audit set, only what ran and what failed reaches the selector, and never a time."""
    setup, space = measured.setup, request.space.instances
    sweeps = measured.guided + measured.workload
    whole = timings_of(measured.audit + sweeps, setup, space)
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
    if file.keys:  # such a file knows its kinds, and its operation, by its winners
        file = file._replace(measured={**file.measured, **learnt.winners})
    about = {
        "dataset": Dataset.from_sweeps(setup, space, sweeps).digest(),
        "started_from": request.known and request.known.gpu and request.known.gpu.name,
        "training_problems": len(learnt.problems),
        "versions": setup.versions,
        "method": setup.method,
        "family_digests": dict(request.space.digests),
    }
    # On kinds that the audit set lacks, the shipped selector keeps its picks.
    rest = shipped(setup.gpu, request.space.operation)
    file = overlaid(rest, file, kinds_of(audit.problems)[0])._replace(about=about)
    return Candidate(file, workload.fastest_instances, audit, workload)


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
    both = with_instances(others, own.instances)._replace(
        models=own.models + others.models, keys=file.keys
    )
    return with_winners(both, {problem: own.instances[at] for problem, at in own.measured.items()})


def _too_little(audited: int, others: int) -> InputError:
    return InputError(
        f"too little was timed to train and check a selector: {audited} audit problems, of at "
        f"least {FEWEST_AUDITED}, and {others} others. Timings and compiled kernels are kept: "
        "run the command again, or give it more --minutes"
    )


def _part(whole: Timings, sweeps: list[Sweep]) -> Timings:
    problems = {sweep.problem for sweep in sweeps}
    return whole.where(np.array([problem in problems for problem in whole.problems])).usable()
