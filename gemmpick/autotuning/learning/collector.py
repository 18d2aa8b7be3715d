"""Measuring a user's kernel on sampled arguments, in a worker that may crash or hang."""

from __future__ import annotations

import math
import time
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from gemmpick.autotuning.identity import FAMILY
from gemmpick.autotuning.learning.benchmarker import SampleCall, Survey, UserKernelBenchmarker
from gemmpick.autotuning.learning.history import History
from gemmpick.collect.live import MeasuringWorker, sweep_despite_crashes
from gemmpick.collect.source import Job
from gemmpick.collect.worker import OutOfTimeError, WorkerLostError
from gemmpick.core.errors import InputError
from gemmpick.core.instance import Instance
from gemmpick.dataset import Measurement, Outcome, Recorder, Sweep

UNSAFE = (Outcome.WRONG, Outcome.CRASHED, Outcome.TIMED_OUT)
_MOST_FIRST_FAILURES = 8  # with no success, the function is broken at any size


class UserKernelCollector:
    def __init__(self, template: SampleCall, instances: Sequence[Instance], timeout: float) -> None:
        """`template` lacks only its arguments."""
        self._template, self._compiles_ahead = template, True
        self._instances = {instance.name: instance for instance in instances}
        self._worker = MeasuringWorker(UserKernelBenchmarker, timeout)
        self._unsafe: set[str] = set()  # not tried again: each try may cost a whole timeout
        self.setup = self._worker.setup

    def close(self) -> None:
        self._worker.stop()

    def collect(
        self,
        samples: Iterable[Mapping[str, Any]],
        out: Path,
        seconds: float,
        on_sweep: Callable[[Sweep], None],
    ) -> None:
        """Checks the keys in `out` again, and then measures new ones for `seconds`.

        The code around the kernel may have changed, so no earlier verdict is trusted.
        """
        history, digests = History(out), {FAMILY: self._template.digest}
        with Recorder(out, self.setup, self._instances.values(), digests) as recorder:

            def measure(arguments: Mapping[str, Any], survey: Survey, deadline: float) -> None:
                if survey.key not in history.checked:
                    sweep = self._sweep(arguments, survey, history, deadline)
                    recorder.add(sweep)
                    history.add(survey.key, arguments, survey.fingerprint)
                    if survey.key not in history.rows:
                        on_sweep(sweep)

            for arguments in history.arguments():
                try:
                    survey = self._survey(arguments, math.inf)
                except (InputError, WorkerLostError):  # the function no longer takes them
                    continue
                with suppress(WorkerLostError):
                    measure(arguments, survey, math.inf)

            deadline, skipped, has_worked = time.monotonic() + seconds, [], False
            for arguments in samples:
                if time.monotonic() > deadline:
                    break
                try:
                    measure(arguments, self._survey(arguments, deadline), deadline)
                    has_worked = True
                except OutOfTimeError:
                    break
                except WorkerLostError as lost:
                    skipped.append(f"{dict(arguments)}: {lost}")
                    if not has_worked and len(skipped) >= _MOST_FIRST_FAILURES:
                        break
        if skipped and not has_worked:
            raise InputError(f"nothing could be measured. With {skipped[0]}")
        if skipped:
            message = f"{len(skipped)} calls could not be measured, such as {skipped[0]}"
            warnings.warn(message, stacklevel=2)

    def _sweep(
        self, arguments: Mapping[str, Any], survey: Survey, history: History, deadline: float
    ) -> Sweep:
        key, names = survey.key, survey.fingerprint.launches.keys()
        if unknown := sorted(names - self._instances.keys()):
            raise InputError(f"early_config_prune gives {unknown[0]}, which is not among `configs`")
        sample = self._template._replace(arguments=arguments)
        stored = history.valid_times(key, survey.fingerprint)
        job = Job(key, tuple(self._instances[name] for name in names if name not in self._unsafe))

        def sweep_of(left: Job) -> Sweep:
            return self._worker.ask("sweep_sample", sample, left, stored, deadline=deadline)

        sweep = sweep_despite_crashes(sweep_of, job, {})
        if not any(each.outcome is Outcome.OK for each in sweep.measurements):
            detail = next((each.detail for each in sweep.measurements), "each config has failed")
            raise WorkerLostError(Outcome.INFEASIBLE, 0, detail)
        self._unsafe |= {each.instance for each in sweep.measurements if each.outcome in UNSAFE}
        # A config that is now pruned here must lose an earlier verdict, which would still ban it.
        pruned = [
            Measurement(row.instance, Outcome.INFEASIBLE, None, detail="pruned")
            for row in history.rows.get(key, ())
            if row.instance not in names
        ]
        return sweep._replace(measurements=(*sweep.measurements, *pruned))

    def _survey(self, arguments: Mapping[str, Any], deadline: float) -> Survey:
        def ask(compiles: bool) -> Survey:
            sample = self._template._replace(arguments=arguments)
            return self._worker.ask("survey", sample, compiles, deadline=deadline)

        try:
            return ask(self._compiles_ahead)
        except WorkerLostError:
            if not self._compiles_ahead:
                raise
        # If the compiler crashed, a sweep that compiles one by one finds which config caused it.
        survey = ask(False)
        self._compiles_ahead = False
        return survey
