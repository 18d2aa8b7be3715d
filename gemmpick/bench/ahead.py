"""Filling the tuners' caches before the races, for several problems at once.

One problem keeps few cores busy for most of its seconds. No race runs meanwhile, and a tuner that
finds nothing in its cache only takes longer.
"""

import fcntl
import os
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import torch

from gemmpick.bench import guests
from gemmpick.bench.peers import WORKING_AHEAD
from gemmpick.bench.peers.isolation import isolated
from gemmpick.bench.visit import started
from gemmpick.collect.crew import Crew
from gemmpick.collect.meter import Job
from gemmpick.collect.rig import Rig, ask_of
from gemmpick.collect.worker import WorkerLostError, beat
from gemmpick.core.problem import Problem
from gemmpick.kernels.dense.call import Call
from gemmpick.kernels.dense.trial import DenseTrial


def worked_ahead(
    jobs: Sequence[Job], rig: type[Rig], processes: int, timeout: float, cache: str
) -> list[Job]:
    """The same jobs, whose guests know where their work is."""
    with Crew(processes) as crew:
        futures = {
            (name, job.problem): crew.submit(
                partial(ask_of, rig, partial(_work, name, job.problem, cache)), timeout
            )
            for name in WORKING_AHEAD
            for job in jobs
            if guests.peer(name) in job.instances
        }
        done, failures = {}, []
        for (name, problem), future in futures.items():
            try:
                done[guests.peer(name), problem] = guests.peer(name, cache, future.result())
            except (WorkerLostError, OSError) as error:
                failures.append(f"{name} could not work ahead on {problem}: {error}")
    if failures:
        warnings.warn(failures[0], stacklevel=2)
    return [
        job._replace(instances=tuple(done.get((each, job.problem), each) for each in job.instances))
        for job in jobs
    ]


def _work(name: str, problem: Problem, cache: str, rig: Rig) -> float:
    """Gives the seconds that it took."""
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "4"  # every process would start one for each core
    tuner, _ = started(name)
    beat()
    call = Call.of(guests.plain_twin(problem))
    card = partial(_sole_use, rig.device, Path(cache, "card.lock"))
    torch.backends.cuda.matmul.allow_tf32 = problem.variant.tf32
    with card():
        torch.cuda.empty_cache()
        [example] = DenseTrial(call, 1, rig.device).sets
    with isolated(cache):
        began = time.perf_counter()
        tuner.work_ahead(call, rig.setup.gpu, example, card)
        return time.perf_counter() - began


@contextmanager
def _sole_use(device: torch.device, lock: Path) -> Iterator[None]:
    with lock.open("w") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        yield
        if device.type == "cuda":
            torch.cuda.synchronize()
