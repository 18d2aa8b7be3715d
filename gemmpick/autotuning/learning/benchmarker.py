"""What runs in the measuring process for a user's kernel: check every config, then time it."""

from __future__ import annotations

import os
import pickle
import random
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
import triton

from gemmpick.collect.benchmarker import Benchmarker, calls_for, rounds_for, with_heartbeat
from gemmpick.collect.race import race
from gemmpick.collect.source import Job
from gemmpick.collect.worker import heartbeat
from gemmpick.core.errors import InputError
from gemmpick.core.key import Key
from gemmpick.dataset import Measurement, Outcome, Setup, Sweep
from gemmpick.autotuning.learning.checking import Output, OutputCheck, output_of
from gemmpick.autotuning.identity import instance_of
from gemmpick.autotuning.tuner import (
    INTERPRETER,
    Arguments,
    Keywords,
    StoringAutotuner,
    cannot_run,
    intercepted,
)

_functions = cache(pickle.loads)  # of what `learn` pickled; the kernels keep their binaries


class SampleCall(NamedTuple):
    """One call of the user's function."""

    functions: bytes  # `call` and `reference`, pickled
    digest: str  # of the kernel that it launches
    tolerance: float | None
    arguments: Mapping[str, Any]


class _Launch(NamedTuple):
    kernel: StoringAutotuner
    args: Arguments
    kwargs: Keywords


class _Reached(BaseException):
    """Ends the user's function at the launch, past its own `except Exception`."""


class _BenchTimer:
    """The kernel's own `do_bench`, with the interface of the spaced timer."""

    def __init__(self, kernel: StoringAutotuner) -> None:
        self._kernel = kernel

    def calibrate(self, calls: int) -> None:
        pass

    def stopwatch(self, calls: Sequence[Callable[[], None]]) -> Callable[[], float]:
        return lambda: 1000 * self._kernel.milliseconds(calls[0])[0]


class UserKernelBenchmarker(Benchmarker):
    def __init__(self) -> None:
        self._is_interpreted = triton.knobs.runtime.interpret
        if self._is_interpreted:
            self.setup = Setup(INTERPRETER, {"triton": triton.__version__}, "wall clock")
        else:
            super().__init__()

    def clock(self) -> tuple[int, bool]:
        return (0, False) if self._is_interpreted else super().clock()

    def survey(self, sample: SampleCall, compiles: bool) -> tuple[Key, list[str]]:
        """The key, and the configs that pruning leaves. With `compiles`, they compile at once."""
        kernel, args, kwargs = _launch_of(sample)
        if (key := kernel.key_for(args, kwargs)) is None:
            raise InputError(f"the keys of {kernel.name} must be numbers, text, None or dtypes")
        configs = kernel.pruned(args, kwargs)
        if compiles:
            threads = ThreadPoolExecutor(max(1, len(os.sched_getaffinity(0)) - 1))
            with threads, triton.AsyncCompileMode(threads, ignore_errors=True) as compiling:
                for config in configs:
                    with suppress(Exception):  # the sweep raises it again, and records it
                        kernel.launch(config, args, kwargs | {"warmup": True})
                for _ in as_completed(compiling.raw_futures):
                    heartbeat()
        return key, [instance_of(config).name for config in configs]

    def sweep_sample(self, sample: SampleCall, job: Job) -> Sweep:
        began, first = time.monotonic(), _launch_of(sample)
        by_name = {instance_of(each).name: each for each in first.kernel.configs}
        configs = {each.name: by_name[each.name] for each in job.instances}
        right, failures = self._checked(sample, configs, job.problem)
        steps = {name: step for step, name in enumerate(configs) if name in right}
        timer: Any = _BenchTimer(first.kernel) if first.kernel.has_own_clock else self.timer

        def stopwatch(name: str, launches: Sequence[_Launch]) -> Callable[[], float]:
            heartbeat(steps[name])
            timing = timer.stopwatch([x.kernel.trial(configs[name], *x[1:]) for x in launches])
            timing()  # a graph's first replay stalls
            return partial(with_heartbeat, steps[name], timing)

        timer.calibrate(1)
        rough_us = min((stopwatch(name, [first])() for name in list(steps)[:3]), default=1.0)
        heartbeat()
        # Each call has operands of its own, so that none finds its inputs in the cache.
        calls = 1 if first.kernel.has_own_clock else calls_for(rough_us)
        launches = [first, *(_launch_of(sample) for _ in range(calls - 1))]
        timer.calibrate(calls)
        stopwatches = {name: stopwatch(name, launches) for name in steps}
        times, scores = race(stopwatches, (), rounds_for(rough_us), random.Random(str(job.problem)))
        heartbeat()
        timed = [Measurement(name, Outcome.OK, us, scores.get(name)) for name, us in times.items()]
        return Sweep(job.problem, (*timed, *failures), 1, time.monotonic() - began, *self.clock())

    def _checked(
        self, sample: SampleCall, configs: Mapping[str, triton.Config], key: object
    ) -> tuple[list[str], list[Measurement]]:
        reference = _functions(sample.functions)[1]
        expected = reference and output_of(_seeded(reference, sample), "reference")
        check, failures = OutputCheck(expected, sample.tolerance), {}
        for step, (name, config) in enumerate(configs.items()):
            heartbeat(step)
            try:
                output = _output_with(config, sample)
            except Exception as error:
                if not (cannot_run(error) or isinstance(error, torch.OutOfMemoryError)):
                    raise
                detail = str(error)[-300:]
                failures[name] = Measurement(name, Outcome.INFEASIBLE, None, detail=detail)
                continue
            heartbeat()
            check.add(name, output)
        right = check.right(key)
        failed = (name for name in configs if name not in right)
        return right, [failures.get(x) or Measurement(x, Outcome.WRONG, None) for x in failed]


def _seeded(function: Callable[..., Any], sample: SampleCall) -> Any:
    for seed in torch.manual_seed, np.random.seed, random.seed:
        seed(0)
    return function(**sample.arguments)


def _launch_of(sample: SampleCall) -> _Launch:
    """Runs the user's function as far as the launch."""

    def stop(*launch: Any) -> None:
        raise _Reached(_Launch(*launch))

    try:
        with intercepted(sample.digest, stop):
            _seeded(_functions(sample.functions)[0], sample)
    except _Reached as reached:
        return reached.args[0]
    raise InputError(f"with {dict(sample.arguments)}, the function does not launch the kernel")


def _output_with(config: triton.Config, sample: SampleCall) -> Output:
    def launch(kernel: StoringAutotuner, args: Arguments, kwargs: Keywords) -> Any:
        return kernel.launch_first(config, args, kwargs)

    with intercepted(sample.digest, launch), _empty_tensors_filled():
        output = output_of(_seeded(_functions(sample.functions)[0], sample), "the function")
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()  # so that an error is recorded against this config
    return output


@contextmanager
def _empty_tensors_filled() -> Iterator[None]:
    """With NaN. Otherwise a config that skips a part could find the last one's output there."""
    # The public function also imports the compiler, which takes seconds in each new worker.
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch._C._set_deterministic_algorithms(False)
