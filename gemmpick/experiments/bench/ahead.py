"""Filling the tuners' caches before the races, for several problems at once.

One problem keeps few cores busy for most of its seconds. No race runs meanwhile, and a tuner that
finds nothing in its cache only takes longer.
"""

import fcntl
import os
import queue
import time
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import torch

from gemmpick.collect.meter import Job
from gemmpick.collect.rig import Rig, ask_of
from gemmpick.collect.trial import Trial
from gemmpick.collect.worker import Worker, WorkerLostError, beat
from gemmpick.experiments.bench import guests
from gemmpick.experiments.bench.visit import started
from gemmpick.experiments.peers import WORKING_AHEAD
from gemmpick.experiments.peers.isolation import isolated
from gemmpick.kernels.plan import Call
from gemmpick.problem import Instance, Problem


def worked_ahead(
    jobs: Sequence[Job], rig: type[Rig], processes: int, timeout: float, cache: str
) -> list[Job]:
    """The same jobs, whose guests know where their work is."""
    workers = [Worker() for _ in range(processes)]
    idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
    for worker in workers:
        idle.put(worker)
    failures = []

    def prepared(name: str, problem: Problem) -> Instance:
        work = partial(_work, name, guests.plain_twin(problem), cache)
        worker = idle.get()
        try:
            return guests.peer(name, cache, worker.call(partial(ask_of, rig, work), timeout))
        except (WorkerLostError, OSError) as error:
            failures.append(f"{name} could not work ahead on {problem}: {error}")
            return guests.peer(name)
        finally:
            idle.put(worker)

    threads = ThreadPoolExecutor(processes)
    try:
        futures = {
            (guests.peer(name), job.problem): threads.submit(prepared, name, job.problem)
            for name in WORKING_AHEAD
            for job in jobs
            if guests.peer(name) in job.instances
        }
        done = {task: future.result() for task, future in futures.items()}
    finally:
        for worker in workers:
            worker.halted = True
        threads.shutdown(cancel_futures=True)
        for worker in workers:
            worker.stop()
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
    call, card = Call.of(problem), partial(_sole_use, rig.device, Path(cache, "card.lock"))
    torch.backends.cuda.matmul.allow_tf32 = problem.variant.tf32
    with card():
        torch.cuda.empty_cache()
        [example] = Trial(call, 1, rig.device).sets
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
