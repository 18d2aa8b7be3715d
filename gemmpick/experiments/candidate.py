"""The training half of `tune`: from what was measured to a selector."""

import os
from typing import NamedTuple

import numpy as np

from gemmpick.collect.crew import Crew
from gemmpick.dataset import Dataset, Sweep
from gemmpick.dataset.kinds import kinds_of
from gemmpick.experiments.budget import largest_by
from gemmpick.experiments.ledger import timings_of
from gemmpick.experiments.teacher import Teacher, warm_up
from gemmpick.experiments.tuning import Measured, Request
from gemmpick.experiments.typical import SHARE_OF_LESSON
from gemmpick.experiments.user_selectors import shipped
from gemmpick.models.fitting import distilled
from gemmpick.models.settings import Settings
from gemmpick.models.timings import Timings
from gemmpick.models.transfer import Adapted, some
from gemmpick.problem import InputError, Instance, Problem
from gemmpick.selector.file import SelectorFile
from gemmpick.selector.grafting import grafted

FEWEST_AUDITED = 20
_FIRST_LESSON = 1200
_TREE = Settings(synthetic_problems=240_000)  # the lesson is as long as time allows, up to that
_LESSON_PER_PROCESS = 15_000  # at least
_PARENTS_PER_SECOND, _MOST_PARENTS = 5, 5000  # problems that choose the portfolio, and are varied
_STEPS_PER_SECOND = 10  # of the network, for each second of the budget
_MOST_LEARNT_PER_SECOND = 50  # problems, for each second of the budget: earlier runs may be long


class Candidate(NamedTuple):
    file: SelectorFile  # with no winners in it yet
    winners: dict[Problem, Instance]
    audit: Timings
    workload: Timings


def candidate(measured: Measured, request: Request, tree: Settings = _TREE) -> Candidate:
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
    reserved = {problem[:3] for problem in audit.problems}
    pool = [p for p in dict.fromkeys([*request.pool, *training.problems]) if p[:3] not in reserved]
    count = int(min(_PARENTS_PER_SECOND * request.budget.seconds, _MOST_PARENTS))
    drawn = [pool[at] for at in np.random.default_rng(0).permutation(len(pool))[:count]]
    unwanted = {*reserved, *request.excluded}
    longest = min(tree.synthetic_problems, 100 * len(pool))
    with Crew(min(len(os.sched_getaffinity(0)), -(-longest // _LESSON_PER_PROCESS))) as crew:
        warm_up(crew)
        steps = int(_STEPS_PER_SECOND * request.budget.seconds)
        teacher = Teacher.of(Adapted.of(measured.prior, learnt, 0, steps), setup.gpu, crew)
        parents = _predicted(teacher, [*drawn, *some(workload, count // 10).problems])

        def taught(size: int) -> SelectorFile:
            sampled = teacher.sampled_like(drawn, SHARE_OF_LESSON * size)
            typical = [problem for problem in sampled if problem[:3] not in unwanted]
            settings = tree._replace(synthetic_problems=size)
            file = distilled(teacher, parents, whole, settings, typical)
            return file._replace(about={"lesson_problems": size})

        file = largest_by(request.budget.training_end, taught, _FIRST_LESSON, longest)
    # Where the audit set has nothing to say, the shipped selector keeps its picks.
    kinds = {*kinds_of(audit.problems)[0]}
    about = file.about | {
        "dataset": Dataset.from_sweeps(setup, space, sweeps).digest(),
        "started_from": request.known.gpu and request.known.gpu.name,
        "training_problems": len(learnt.problems),
        "versions": setup.versions,
        "method": setup.method,
        "family_digests": dict(request.space.digests),
    }
    fastest = [whole.instances[column] for column in workload.time_us.argmin(axis=1)]
    return Candidate(
        grafted(file._replace(about=about), kinds, shipped(setup.gpu)),
        dict(zip(workload.problems, fastest, strict=True)),
        audit,
        workload,
    )


def _too_little(audited: int, others: int) -> InputError:
    return InputError(
        f"too little was timed to train and check a selector: {audited} audit problems, of at "
        f"least {FEWEST_AUDITED}, and {others} others. Timings and compiled kernels are kept: "
        "run the command again, or give it more --minutes"
    )


def _part(whole: Timings, sweeps: list[Sweep]) -> Timings:
    problems = {sweep.problem for sweep in sweeps}
    return whole.where(np.array([problem in problems for problem in whole.problems])).usable()


def _predicted(model: Teacher, problems: list[Problem]) -> Timings:
    """Guided timings have gaps, and the portfolio must weigh every instance on every problem."""
    times = np.exp(model.log_times(problems, range(len(model.instances)), model.shortlist))
    counts, failed = np.ones(len(problems), int), np.zeros(times.shape, bool)
    return Timings(problems, model.instances, counts, times, times, failed).usable()
