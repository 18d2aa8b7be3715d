"""Preparing the tree's lesson on several cores. A tree is only as good as its lesson is long."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from gemmpick.collect.crew import Crew
from gemmpick.collect.worker import WorkerLostError
from gemmpick.experiments.typical import sampled_like
from gemmpick.models.regressor import Regressor
from gemmpick.models.transfer import Adapted
from gemmpick.problem import Gpu, Problem

Result = TypeVar("Result")


@dataclass(frozen=True)
class Teacher(Regressor):
    """Predicts as `model` does, which has its own idea of the card. `gpu` is the real one."""

    model: Regressor
    crew: Crew
    shortlist: ClassVar[int] = Adapted.shortlist

    @classmethod
    def of(cls, model: Regressor, gpu: Gpu, crew: Crew) -> Teacher:
        return cls(model.booster, model.instances, gpu, model.costs, model.network, model, crew)

    def log_times(
        self, problems: Sequence[Problem], columns: Sequence[int], shortlist: int | None = None
    ) -> np.ndarray:
        step = -(-len(problems) // self.crew.size)
        shares = (problems[start : start + step] for start in range(0, len(problems), step))
        tasks = [partial(self.model.log_times, share, columns, shortlist) for share in shares]
        return np.concatenate(self._results(tasks))

    def sampled_like(self, examples: Sequence[Problem], wanted: float) -> list[Problem]:
        size = self.crew.size
        tasks = [partial(sampled_like, examples, wanted / size, seed) for seed in range(size)]
        return [problem for share in self._results(tasks) for problem in share]

    def _results(self, tasks: Sequence[Callable[[], Result]]) -> list[Result]:
        if len(tasks) == 1:
            return [tasks[0]()]
        futures = [self.crew.submit(partial(_on_one_thread, task)) for task in tasks]
        # The card's time is spent by now, so a lost process must not end the run.
        return [
            task() if isinstance(future.exception(), WorkerLostError) else future.result()
            for task, future in zip(tasks, futures, strict=True)
        ]


def warm_up(crew: Crew) -> None:
    """Has the processes start, and import this module, while the caller does something else."""
    for _ in range(crew.size if crew.size > 1 else 0):
        crew.submit(partial(_on_one_thread, int))


def _on_one_thread(task: Callable[[], Result]) -> Result:
    with threadpool_limits(1):
        return task()
