"""Measuring a user's kernel on sampled arguments, in a worker that may crash or hang."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from operator import methodcaller
from pathlib import Path
from typing import Any

from gemmpick.collect.benchmarker import ask_of
from gemmpick.collect.live import opened, sweep_in_worker
from gemmpick.collect.source import GRACE_SECONDS, Job
from gemmpick.autotuning.learning.benchmarker import SampleCall, UserKernelBenchmarker
from gemmpick.collect.worker import OutOfTimeError, Worker, WorkerLostError
from gemmpick.core.errors import InputError
from gemmpick.core.instance import Instance
from gemmpick.dataset import Outcome, Recorder, Setup, Sweep
from gemmpick.autotuning.identity import FAMILY

UNSAFE = (Outcome.WRONG, Outcome.CRASHED, Outcome.TIMED_OUT)
_MOST_FIRST_FAILURES = 8  # with no success, the function is broken at any size


class UserKernelCollector:
    def __init__(self, template: SampleCall, instances: Sequence[Instance], timeout: float) -> None:
        """`template` lacks only its arguments."""
        self._template, self._timeout = template, timeout
        self._instances = {instance.name: instance for instance in instances}
        self._worker, self._compiles_ahead = Worker(), True
        self._unsafe: set[str] = set()  # not tried again: each try may cost a whole timeout
        self.setup: Setup = opened(self._worker, UserKernelBenchmarker)

    def close(self) -> None:
        self._worker.stop()

    def collect(
        self,
        samples: Iterable[Mapping[str, Any]],
        out: Path,
        seconds: float,
        on_sweep: Callable[[Sweep], None],
    ) -> None:
        """Each sweep is saved as it arrives, and a key that `out` has is not measured again."""
        deadline, skipped, has_worked = time.monotonic() + seconds, [], False
        digests = {FAMILY: self._template.digest}
        with Recorder(out, self.setup, self._instances.values(), digests) as recorder:
            for arguments in samples:
                if time.monotonic() > deadline:
                    break
                sample = self._template._replace(arguments=arguments)
                try:
                    sweep = self._measured(sample, recorder, deadline)
                except OutOfTimeError:
                    break
                except WorkerLostError as lost:
                    skipped.append(f"{dict(arguments)}: {lost}")
                    if not has_worked and len(skipped) >= _MOST_FIRST_FAILURES:
                        break
                    continue
                has_worked = True
                if sweep:
                    recorder.add(sweep)
                    on_sweep(sweep)
        if skipped and not has_worked:
            raise InputError(f"nothing could be measured. With {skipped[0]}")
        if skipped:
            message = f"{len(skipped)} calls could not be measured, such as {skipped[0]}"
            warnings.warn(message, stacklevel=2)

    def _measured(self, sample: SampleCall, recorder: Recorder, deadline: float) -> Sweep | None:
        """None for a key that has been measured."""
        key, names = self._surveyed(sample, deadline + GRACE_SECONDS)
        if recorder.measured(key):
            return None
        if unknown := [name for name in names if name not in self._instances]:
            raise InputError(f"early_config_prune gives {unknown[0]}, which is not among `configs`")
        job = Job(key, tuple(self._instances[name] for name in names if name not in self._unsafe))
        sweep = sweep_in_worker(
            self._worker, partial(_sweep_work, sample), job, {}, self._timeout, deadline
        )
        if not any(each.outcome is Outcome.OK for each in sweep.measurements):
            detail = next((each.detail for each in sweep.measurements), "each config has failed")
            raise WorkerLostError(Outcome.INFEASIBLE, 0, detail)
        self._unsafe |= {each.instance for each in sweep.measurements if each.outcome in UNSAFE}
        return sweep

    def _surveyed(self, sample: SampleCall, deadline: float) -> tuple[Any, list[str]]:
        def ask(compiles: bool) -> Any:
            work = partial(ask_of, UserKernelBenchmarker, methodcaller("survey", sample, compiles))
            return self._worker.call(work, self._timeout, deadline)

        try:
            return ask(self._compiles_ahead)
        except WorkerLostError:
            if not self._compiles_ahead:
                raise
        # If the compiler crashed, a sweep that compiles one by one finds which config caused it.
        found = ask(False)
        self._compiles_ahead = False
        return found


def _sweep_work(sample: SampleCall, job: Job) -> Callable[[], Sweep]:
    return partial(ask_of, UserKernelBenchmarker, methodcaller("sweep_sample", sample, job))
