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

from gemmpick.bench import comparisons
from gemmpick.bench.peers import WORKING_AHEAD
from gemmpick.bench.peers.comparison_run import started
from gemmpick.bench.peers.isolation import isolated
from gemmpick.collect.benchmarker import Benchmarker, ask_of
from gemmpick.collect.source import Job
from gemmpick.collect.worker import WorkerLostError, heartbeat
from gemmpick.collect.worker_pool import WorkerPool
from gemmpick.core.problem import Problem
from gemmpick.kernels.dense.trial import DenseTrial


def worked_ahead(
    jobs: Sequence[Job], benchmarker: type[Benchmarker], processes: int, timeout: float, cache: str
) -> list[Job]:
    """The same jobs, with the filled cache named in their comparisons."""
    with WorkerPool(processes) as workers:
        futures = {
            (name, job.problem): workers.submit(
                partial(ask_of, benchmarker, partial(_work, name, job.problem, cache)), timeout
            )
            for name in WORKING_AHEAD
            for job in jobs
            if comparisons.peer(name) in job.instances
        }
        done, failures = {}, []
        for (name, problem), future in futures.items():
            try:
                done[comparisons.peer(name), problem] = comparisons.peer(
                    name, cache, future.result()
                )
            except (WorkerLostError, OSError) as error:
                failures.append(f"{name} could not work ahead on {problem}: {error}")
    if failures:
        warnings.warn(failures[0], stacklevel=2)
    return [
        job._replace(instances=tuple(done.get((each, job.problem), each) for each in job.instances))
        for job in jobs
    ]


def _work(name: str, problem: Problem, cache: str, benchmarker: Benchmarker) -> float:
    """Gives the seconds that it took."""
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "4"  # every process would start one for each core
    tuner, _ = started(name)
    heartbeat()
    problem = comparisons.plain_twin(problem)
    card = partial(_card_lock, benchmarker.device, Path(cache, "card.lock"))
    torch.backends.cuda.matmul.allow_tf32 = problem.variant.tf32
    with card():
        torch.cuda.empty_cache()
        [example] = DenseTrial(problem, 1, benchmarker.device).sets
    with isolated(cache):
        began = time.perf_counter()
        tuner.work_ahead(problem, benchmarker.setup.gpu, example, card)
        return time.perf_counter() - began


@contextmanager
def _card_lock(device: torch.device, lock: Path) -> Iterator[None]:
    with lock.open("w") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        yield
        if device.type == "cuda":
            torch.cuda.synchronize()
