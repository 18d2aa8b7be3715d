"""What runs in the measuring process: check every instance of a job, then time it."""

from __future__ import annotations

import random
import time
from collections.abc import Callable, Mapping
from functools import cache, cached_property, partial
from typing import Any

import torch
import triton

from gemmpick.collect import nvml
from gemmpick.collect.race import race
from gemmpick.collect.source import Job
from gemmpick.collect.timing import METHOD, SpacedTimer
from gemmpick.collect.worker import heartbeat
from gemmpick.core.errors import InputError, UnavailableError
from gemmpick.core.instance import VENDOR_FAMILY, Instance
from gemmpick.dataset import Measurement, Outcome, Setup, Sweep
from gemmpick.dataset.baselines import noting_baseline
from gemmpick.kernels import operation_of
from gemmpick.kernels.backends.binary import Binary, compiled
from gemmpick.kernels.card import describe
from gemmpick.kernels.space import KernelSpace
from gemmpick.kernels.versions import library_versions

_GRAPH_US = 200  # enough calls for the events' resolution not to matter
_MOST_CALLS = 10
_LONG_US = 500  # a longer call is timed in fewer rounds
_LAUNCH_US = 3  # no call takes less, however small its problem

# From a problem's trial, makes more stopwatches, by name.
Comparisons = Callable[[Any], Mapping[str, Callable[[], float]]]


class Benchmarker:
    """The first visible card, ready to measure."""

    device = torch.device("cuda")

    def __init__(self) -> None:
        if not torch.cuda.is_available() or torch.version.hip:
            raise InputError(
                f"no NVIDIA GPU is visible to torch {torch.__version__}: measuring needs one. "
                "`gemmpick train` and `gemmpick evaluate` work from stored timings"
            )
        if triton.knobs.runtime.interpret:
            raise InputError("TRITON_INTERPRET is set, and interpreted kernels cannot be timed")
        self._nvml = nvml.handle_of(str(torch.cuda.get_device_properties(0).uuid))
        versions = {"driver": nvml.driver_version(), "cuda": str(torch.version.cuda)}
        self.setup = Setup(describe(0), library_versions() | versions, METHOD)
        self.timer = SpacedTimer(self.setup.gpu)

    @staticmethod
    def build(binary: Binary) -> None:
        compiled.__wrapped__(binary)  # for the disk cache; this process keeps nothing

    def clock(self) -> tuple[int, bool]:
        """The SM clock in MHz, and whether power or heat is holding it down."""
        return nvml.sm_mhz(self._nvml), nvml.is_throttled(self._nvml)

    def is_shared(self) -> bool:
        return nvml.process_count(self._nvml) > 1

    @cached_property
    def _checked(self) -> set[tuple[str, object]]:
        """The binaries of sampled families that have given right results in this process."""
        return set()

    def sweep(self, job: Job) -> Sweep:
        return self._sweep(job, lambda trial: {})

    def _sweep(self, job: Job, add_comparisons: Comparisons) -> Sweep:
        """`add_comparisons` gives more stopwatches, which are timed with the finalists."""
        began = time.monotonic()
        gpu, problem, operation = self.setup.gpu, job.problem, operation_of(job.problem)
        space: KernelSpace = operation.space
        if torch.cuda.memory_reserved() + space.memory_needed(problem) > gpu.memory_bytes / 2:
            torch.cuda.empty_cache()
        floor_us = operation.roofline_us(problem, gpu) + _LAUNCH_US
        calls = calls_for(floor_us)
        torch.backends.cuda.matmul.allow_tf32 = operation.work(problem).tf32
        trial = space.trial(problem, calls, self.device)
        trial.prepare()  # now, so that running out of memory is not recorded against an instance
        self.timer.calibrate(calls)
        form = operation.binary_form(problem)
        sampled = {each.name for each in job.instances if space.is_sampled(each)}
        failures, stopwatches, unchecked = [], {}, {}
        for step, instance in enumerate(job.instances):
            heartbeat(step)
            try:
                run = space.plan(instance, problem, gpu).runner(gpu)
                if (instance.name, form) in self._checked and not _splits_k(instance):
                    unchecked[instance.name] = step, run
                elif not trial.is_right(run, rounds_once=instance.family != VENDOR_FAMILY):
                    failures.append(Measurement(instance.name, Outcome.WRONG, None))
                    continue
            except (triton.OutOfResources, torch.OutOfMemoryError, UnavailableError) as error:
                detail = str(error).partition(". ")[0]
                failures.append(Measurement(instance.name, Outcome.INFEASIBLE, None, detail=detail))
                continue
            stopwatch = self.timer.stopwatch([partial(run, each) for each in trial.sets])
            stopwatches[instance.name] = partial(with_heartbeat, step, stopwatch)
            if instance.name in sampled:
                self._checked.add((instance.name, form))
            elif calls == _MOST_CALLS:
                # A graph's first replay stalls for up to 30 us. That would hide a short winner from
                # the race, while a longer one stays close enough to be timed again.
                stopwatch()
        rounds = job.rounds or rounds_for(floor_us)
        shuffler, comparisons = random.Random(str(job.problem)), add_comparisons(trial)
        times, scores = race(stopwatches, job.finalists, rounds, shuffler, comparisons, sampled)
        for name in filter(unchecked.__contains__, scores):  # no winner goes unchecked
            step, run = unchecked[name]
            heartbeat(step)
            if not trial.is_right(run):
                failures.append(Measurement(name, Outcome.WRONG, None))
                self._checked.discard((name, form))
                del times[name]
        heartbeat()  # a later failure is recorded against no instance
        timed = [Measurement(name, Outcome.OK, us, scores.get(name)) for name, us in times.items()]
        sweep = Sweep(problem, (*timed, *failures), 1, time.monotonic() - began, *self.clock())
        return noting_baseline(sweep, space.baseline(problem))


def _splits_k(instance: Instance) -> bool:
    """Such a kernel can be right on one K and wrong on another, so it is checked every time."""
    return "split_k" in instance.params


def calls_for(least_us: float) -> int:
    """How many calls one timed graph holds."""
    return min(_MOST_CALLS, max(1, round(_GRAPH_US / least_us)))


def rounds_for(least_us: float) -> int:
    """How many timings of a finalist give one median."""
    return 3 if least_us > _LONG_US else 5


def with_heartbeat(step: int, stopwatch: Callable[[], float]) -> float:
    heartbeat(step)
    return stopwatch()


@cache
def _in_this_process(kind: Callable[[], Benchmarker]) -> Benchmarker:
    return kind()


def ask_of(kind: Callable[[], Benchmarker], question: Callable[[Benchmarker], Any]) -> Any:
    """Runs in a worker, on that process's one benchmarker of this class."""
    return question(_in_this_process(kind))
