"""One comparison on one problem: it is tuned, checked and timed, and its best kernel is named."""

import json
import os
import time
from collections.abc import Callable, Mapping
from functools import cache, partial
from importlib import import_module
from types import ModuleType
from typing import Any

import torch
import triton

from gemmpick.bench import comparisons
from gemmpick.bench.peers import TUNERS
from gemmpick.bench.peers.choice import Choice, PeerKernel, UnfitError
from gemmpick.bench.peers.isolation import isolated
from gemmpick.collect.timing import SpacedTimer
from gemmpick.collect.worker import heartbeat
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import VENDOR_FAMILY, Instance
from gemmpick.core.problem import Problem
from gemmpick.dataset import Measurement, Outcome
from gemmpick.kernels.backends.plan import Runner
from gemmpick.kernels.common.product_trial import Operands
from gemmpick.kernels.dense.space import SPACE
from gemmpick.kernels.dense.trial import DenseTrial

_UNFIT = UnfitError, triton.OutOfResources, torch.OutOfMemoryError


@cache
def started(name: str) -> tuple[ModuleType, str]:
    """A tuner, ready to run in this process, and its version."""
    os.dup2(2, 1)  # Triton prints its tuning and its assembler's errors, which would spoil --json
    with isolated():
        tuner = import_module(f"gemmpick.bench.peers.{TUNERS[name]}")
        return tuner, tuner.start()


def error_text(error: Exception) -> str:
    text = " ".join(str(error).split())[:300]
    return text if isinstance(error, UnfitError) else f"{type(error).__name__}: {text}"


class ComparisonRun:
    """Keep it until the race is over: the graphs use its operands and its kernels."""

    def __init__(self, comparison: Instance, step: int, trial: DenseTrial) -> None:
        self.stopwatches: dict[str, Callable[[], float]] = {}
        self._comparison, self._step, self._trial = comparison, step, trial
        self._device = trial.sets[0].c.device
        self._candidates: dict[str, PeerKernel] = {}
        self._failures: dict[str, Measurement] = {}
        self._tuning_s = self._ahead_s = self._checking_s = 0.0
        self.timing_seconds: list[float] = []

    def prepare(self, problem: Problem, gpu: Gpu, timer: SpacedTimer) -> None:
        heartbeat(self._step)
        try:
            choice = self._choose(problem, gpu)
        except Exception as error:
            self._fail(self._comparison.name, error)
            return
        began = time.perf_counter()
        for rank, candidate in enumerate(choice.candidates):
            heartbeat(self._step)
            name = f"{self._comparison}#{rank}"
            self._candidates[name] = candidate
            if self._passes(name, candidate.run):
                # An error while capturing leaves the stream unusable, so it ends the process.
                stopwatch = timer.stopwatch(_calls(candidate.run, self._trial))
                stopwatch()  # the first replay stalls
                self.stopwatches[name] = partial(_timed, stopwatch, self._step, self.timing_seconds)
        self._checking_s = time.perf_counter() - began

    def measurement(self, raced: Mapping[str, Measurement]) -> Measurement:
        """Where it is ok, the `detail` is JSON: the tuning time and every candidate."""
        if not self.stopwatches:
            return next(iter(self._failures.values()))._replace(instance=self._comparison.name)
        best = min((raced[name] for name in self.stopwatches), key=lambda each: each.time_us or 0)
        tuning_s = self._ahead_s + self._tuning_s
        if len(self._candidates) > 1:  # half of the race's timings choose, and half score
            tuning_s += self._checking_s + sum(self.timing_seconds) / 2
        detail = {
            "tuning_s": round(tuning_s, 6),
            "chosen": list(self._candidates).index(best.instance),
            "candidates": [
                _described(candidate, self._failures.get(name) or raced[name])
                for name, candidate in self._candidates.items()
            ],
        }
        if self._ahead_s:
            detail["ahead_s"] = round(self._ahead_s, 6)
        return best._replace(instance=self._comparison.name, detail=json.dumps(detail))

    def _choose(self, problem: Problem, gpu: Gpu) -> Choice:
        if self._comparison.family == comparisons.PLAIN:
            plan = SPACE.plan(comparisons.instance_of(self._comparison), problem, gpu)
            return Choice([PeerKernel(plan.runner(gpu), {})])
        tuner, _ = started(self._comparison.params["name"])
        heartbeat(self._step)
        # Other numbers than it is checked on, so that freed memory holds no right result.
        [example] = DenseTrial(problem, 1, self._device, seed=1).sets
        self._wait_for_the_card()
        with isolated(self._comparison.params["cache"]):
            began = time.perf_counter()
            choice = tuner.tune(problem, gpu, example)
            self._wait_for_the_card()
            self._tuning_s = choice.seconds or time.perf_counter() - began
        self._ahead_s = 0.0 if choice.seconds else self._comparison.params["ahead_s"]
        return choice

    def _passes(self, name: str, run: Runner) -> bool:
        def into_the_output(operands: Operands) -> None:
            if isinstance(result := run(operands), torch.Tensor) and result is not operands.c:
                operands.c.copy_(result)

        # Peers are allowed the error that torch is.
        is_ours = self._comparison.params.get("family", VENDOR_FAMILY) != VENDOR_FAMILY
        try:
            if self._trial.is_right(into_the_output, rounds_once=is_ours):
                return True
            self._failures[name] = Measurement(name, Outcome.WRONG, None)
        except Exception as error:
            self._fail(name, error)
        return False

    def _fail(self, name: str, error: Exception) -> None:
        self._wait_for_the_card()  # raises after a sticky CUDA error, which replaces the process
        outcome = Outcome.INFEASIBLE if isinstance(error, _UNFIT) else Outcome.CRASHED
        self._failures[name] = Measurement(name, outcome, None, detail=error_text(error))

    def _wait_for_the_card(self) -> None:
        if self._device.type == "cuda":
            torch.cuda.synchronize()


def _timed(stopwatch: Callable[[], float], step: int, timing_seconds: list[float]) -> float:
    heartbeat(step)
    began = time.perf_counter()
    us = stopwatch()
    timing_seconds.append(time.perf_counter() - began)
    return us


def _calls(run: Runner, trial: DenseTrial) -> list[Callable[[], object]]:
    """Results are held, so that a peer that allocates its output writes cold memory as we do."""
    results: list[object] = []
    return [partial(lambda each: results.append(run(each)), each) for each in trial.sets]


def _described(candidate: PeerKernel, measured: Measurement) -> dict[str, Any]:
    described = {"config": candidate.config, "outcome": measured.outcome.value}
    if measured.time_us is None or measured.score_us is None:
        return described | {"detail": measured.detail}
    times = {"choice_us": round(measured.time_us, 3), "time_us": round(measured.score_us, 3)}
    return described | times
