"""The meter of `bench`: a live one that takes guests, and measures the card's own rates."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from functools import partial
from operator import methodcaller
from typing import Any

from gemmpick.collect.compiling import Failure
from gemmpick.collect.live import LiveMeter
from gemmpick.collect.meter import Job
from gemmpick.collect.rig import ask_of
from gemmpick.collect.worker import WorkerLostError
from gemmpick.dataset import Sweep
from gemmpick.experiments.bench import guests
from gemmpick.experiments.bench.rig import BenchRig
from gemmpick.experiments.bench.roofline import Roofline, rate_name, rate_variant
from gemmpick.experiments.peers import SLOW_TUNERS
from gemmpick.kernels.plan import Call
from gemmpick.problem import Instance, Problem

_SLOW = {guests.peer(name) for name in SLOW_TUNERS}


class BenchMeter(LiveMeter):
    """A tuner has `timeout` seconds for a problem, compiling included."""

    def __init__(self, timeout: float = 120.0, rig: type[BenchRig] = BenchRig) -> None:
        super().__init__(timeout, rig)

    def presence(self, name: str) -> dict[str, str]:
        """A tuner's `version`, or why it is `missing`."""
        try:
            return self._ask("presence", name)
        except WorkerLostError as lost:
            return {"missing": f"it could not be started: {lost}"}

    def roofline(self, problems: Iterable[Problem]) -> Roofline | None:
        try:
            tflops = {
                name: self._ask("tflops", each.dtype, rate_variant(each))
                for name, each in {rate_name(each): each for each in problems}.items()
            }
            return Roofline(self._ask("bandwidth_gbs"), tflops)
        except WorkerLostError as lost:
            warnings.warn(f"the card's roofline could not be measured: {lost}", stacklevel=2)
            return None

    def measure(self, jobs: Sequence[Job], deadline: float) -> Iterator[Sweep]:
        """Slow tuners start once our own compiling is over, which would lengthen their time."""
        slow = [job for job in jobs if _SLOW.intersection(job.instances)]
        builds = [
            future
            for job in slow
            for each in job.instances
            for future in self._builds(each, Call.of(job.problem))
        ]
        yield from super().measure([job for job in jobs if job not in slow], deadline)
        wait(builds)
        yield from super().measure(slow, deadline)

    def _ask(self, method: str, *arguments: object) -> Any:
        question = partial(ask_of, self._rig, methodcaller(method, *arguments))
        return self._worker.call(question, self._timeout)

    def _builds(self, instance: Instance, call: Call) -> list[Future[Failure]]:
        if instance.family == guests.PEER:
            return []
        if instance.family == guests.PLAIN:
            instance, call = guests.instance_of(instance), Call.of(guests.plain_twin(call.problem))
        return super()._builds(instance, call)
