"""What runs in the measuring process for a user's kernel: check every config, then time it."""

from __future__ import annotations

import pickle
import random
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
import triton

from gemmpick.autotuning.call import KernelCall, cannot_run
from gemmpick.autotuning.compiling import compile_at_once
from gemmpick.autotuning.fingerprint import Fingerprint, fingerprint_of
from gemmpick.autotuning.identity import configs_by_name
from gemmpick.autotuning.learning.checking import Output, OutputCheck, output_of
from gemmpick.autotuning.store import INTERPRETER
from gemmpick.autotuning.storing_autotuner import intercepted
from gemmpick.autotuning.timing import milliseconds
from gemmpick.collect.benchmarker import Benchmarker, calls_for, rounds_for, with_heartbeat
from gemmpick.collect.race import race
from gemmpick.collect.source import Job
from gemmpick.collect.worker import heartbeat
from gemmpick.core.errors import InputError
from gemmpick.dataset import Measurement, Outcome, Setup, Sweep

Configs = Mapping[str, triton.Config]  # by name

_functions = cache(pickle.loads)  # of what `learn` pickled; the kernels keep their binaries


class SampleCall(NamedTuple):
    """One call of the user's function."""

    functions: bytes  # `call` and `reference`, pickled
    digest: str  # of the kernel that it launches
    tolerance: float | None
    arguments: Mapping[str, Any]


class Survey(NamedTuple):
    """What a sample's call would launch."""

    key: Any  # a Key, which stands where the collector's types name a Problem
    fingerprint: Fingerprint  # its `launches` has the names of the configs that pruning leaves


class _Reached(BaseException):
    """Ends the user's function at the launch, past its own `except Exception`."""


class _BenchTimer:
    """The kernel's own `do_bench`, with the interface of the spaced timer."""

    def __init__(self, call: KernelCall) -> None:
        self._tuner = call.tuner

    def calibrate(self, calls: int) -> None:
        pass

    def stopwatch(self, calls: Sequence[Callable[[], None]]) -> Callable[[], float]:
        return lambda: 1000 * milliseconds(self._tuner, calls[0])[0]


class UserKernelBenchmarker(Benchmarker):
    def __init__(self) -> None:
        self._is_interpreted = triton.knobs.runtime.interpret
        if self._is_interpreted:
            self.setup = Setup(INTERPRETER, {"triton": triton.__version__}, "wall clock")
        else:
            super().__init__()

    def clock(self) -> tuple[int, bool]:
        return (0, False) if self._is_interpreted else super().clock()

    def survey(self, sample: SampleCall, compiles: bool) -> Survey:
        """With `compiles`, the configs that pruning leaves are also compiled, all at once."""
        call = _call_of(sample)
        if (key := call.key()) is None:
            raise InputError(f"the keys of {call.tuner.name} must be numbers, text, None or dtypes")
        configs = configs_by_name(call.pruned(call.tuner.all_configs))
        if compiles:
            compile_at_once(call, list(configs.values()), heartbeat)
        return Survey(key, fingerprint_of(call, configs))

    def sweep_sample(
        self, sample: SampleCall, job: Job, stored: Mapping[str, Measurement]
    ) -> Sweep:
        """Checks each config. They are timed unless each right one has a time in `stored`."""
        began, first = time.monotonic(), _call_of(sample)
        pruned = configs_by_name(first.pruned(first.tuner.all_configs))
        configs = {each.name: pruned[each.name] for each in job.instances}
        right, failures = _checked(sample, configs, job.problem)
        if all(name in stored for name in right):
            timed = [stored[name] for name in right]
        else:
            timed = self._timed(sample, first, configs, right, job.problem)
        return Sweep(job.problem, (*timed, *failures), 1, time.monotonic() - began, *self.clock())

    def _timed(
        self, sample: SampleCall, first: KernelCall, configs: Configs, right: list[str], key: object
    ) -> list[Measurement]:
        steps = {name: step for step, name in enumerate(configs) if name in right}
        timer: Any = _BenchTimer(first) if first.tuner.has_own_clock else self.timer

        def stopwatch(name: str, calls: Sequence[KernelCall]) -> Callable[[], float]:
            heartbeat(steps[name])
            timing = timer.stopwatch([call.trial(configs[name]) for call in calls])
            timing()  # a graph's first replay stalls
            return partial(with_heartbeat, steps[name], timing)

        timer.calibrate(1)
        rough_us = min(stopwatch(name, [first])() for name in right[:3])
        heartbeat()
        # Each call has operands of its own, so that none finds its inputs in the cache.
        count = 1 if first.tuner.has_own_clock else calls_for(rough_us)
        calls = [first, *(_call_of(sample) for _ in range(count - 1))]
        timer.calibrate(count)
        stopwatches = {name: stopwatch(name, calls) for name in right}
        times, scores = race(stopwatches, (), rounds_for(rough_us), random.Random(str(key)))
        heartbeat()
        return [Measurement(name, Outcome.OK, us, scores.get(name)) for name, us in times.items()]


def _checked(
    sample: SampleCall, configs: Configs, key: object
) -> tuple[list[str], list[Measurement]]:
    """The names of the right configs, and a row for each of the others."""
    reference = _functions(sample.functions)[1]
    expected = None if reference is None else output_of(_seeded(reference, sample), "reference")
    check, failures = OutputCheck(expected, sample.tolerance), {}
    for step, (name, config) in enumerate(configs.items()):
        heartbeat(step)
        try:
            output = _output_with(config, sample)
        except Exception as error:
            if not (cannot_run(error) or isinstance(error, torch.OutOfMemoryError)):
                raise
            failures[name] = Measurement(name, Outcome.INFEASIBLE, None, detail=str(error)[-300:])
            continue
        heartbeat()
        check.add(name, output)
    right = check.right(key)
    failed = (name for name in configs if name not in right)
    return right, [failures.get(name) or Measurement(name, Outcome.WRONG, None) for name in failed]


def _seeded(function: Callable[..., Any], sample: SampleCall) -> Any:
    for seed in torch.manual_seed, np.random.seed, random.seed:
        seed(0)
    return function(**sample.arguments)


def _call_of(sample: SampleCall) -> KernelCall:
    """Runs the user's function as far as the launch."""

    def stop(call: KernelCall) -> None:
        raise _Reached(call)

    try:
        with intercepted(sample.digest, stop):
            _seeded(_functions(sample.functions)[0], sample)
    except _Reached as reached:
        return reached.args[0]
    raise InputError(f"with {dict(sample.arguments)}, the function does not launch the kernel")


def _output_with(config: triton.Config, sample: SampleCall) -> Output:
    launch = partial(KernelCall.launch, config=config, resets=True)
    with intercepted(sample.digest, launch), _empty_tensors_filled():
        output = output_of(_seeded(_functions(sample.functions)[0], sample), "the function")
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()  # so that an error is recorded against this config
    return output


@contextmanager
def _empty_tensors_filled() -> Iterator[None]:
    """Fills them with NaN, or a config that skips a part could find the last output there."""
    # The public function also imports the compiler, which takes seconds in each new worker.
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch._C._set_deterministic_algorithms(False)
