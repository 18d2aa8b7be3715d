"""Timing sources on the GPUs of a Ray cluster, one actor for each."""

from __future__ import annotations

import logging
import os
import socket
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import ray

from gemmpick.collect.source import GRACE_SECONDS, Job, TimingSource
from gemmpick.core.errors import InputError
from gemmpick.dataset import Setup, Sweep

Opener = Callable[[int], TimingSource]  # runs on a node, and is given its number of cards

_CONNECT_SECONDS = 10.0
_PLACEMENT_SECONDS = 30.0


class _GpuActor:
    """Holds one GPU's source, which needs no closing: its workers end when the actor does."""

    def place(self) -> tuple[str, int]:
        """The card's name, and the number of cards on its node."""
        node_id = ray.get_runtime_context().get_node_id()
        [node] = [each for each in ray.nodes() if each["NodeID"] == node_id]
        name = f"GPU {ray.get_gpu_ids()[0]} of {node['NodeName']} (node {node_id[:8]})"
        return name, int(node["Resources"]["GPU"])

    def open(self, opener: Opener, cards_on_node: int) -> Setup:
        # Ray does this too, unless RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES is set on the node.
        os.environ["CUDA_VISIBLE_DEVICES"] = str(ray.get_gpu_ids()[0])
        self._source = opener(cards_on_node)
        return self._source.setup

    def begin(self, jobs: Sequence[Job], seconds: float) -> None:
        self._sweeps = self._source.measure(jobs, time.monotonic() + seconds)

    def advance(self) -> tuple[Sweep | None, list[str]]:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            sweep = next(self._sweeps, None)
        return sweep, [str(each.message) for each in caught if each.category is UserWarning]


class RemoteSource:
    """Raises ConnectionError when its actor or node is lost."""

    setup: Setup

    def __init__(self, actor: Any, name: str, cards_on_node: int) -> None:
        self.name, self._actor, self._cards_on_node = name, actor, cards_on_node
        self._halted = threading.Event()

    def open(self, opener: Opener) -> RemoteSource:
        with _plain_errors():
            self.setup = ray.get(self._actor.open.remote(opener, self._cards_on_node))
        return self

    def halt(self) -> None:
        self._halted.set()

    def measure(self, jobs: Sequence[Job], deadline: float) -> Iterator[Sweep]:
        # Clocks differ between machines, so the deadline is sent as a duration.
        self._actor.begin.remote(jobs, deadline - time.monotonic())
        while True:
            answer = self._actor.advance.remote()
            while not ray.wait([answer], timeout=0.1)[0]:
                if self._halted.is_set() or time.monotonic() > deadline + GRACE_SECONDS:
                    return
            with _plain_errors():
                sweep, remarks = ray.get(answer)
            for remark in remarks:
                warnings.warn(f"{self.name}: {remark}", stacklevel=2)
            if sweep is None:
                return
            yield sweep


@contextmanager
def _plain_errors() -> Iterator[None]:
    """Ray wraps an actor's exception in the text of its traceback."""
    try:
        yield
    except ray.exceptions.RayTaskError as error:
        cause = error.cause
        if isinstance(cause, ray.exceptions.RaySystemError):  # an argument could not be unpickled
            cause = cause.client_exc
        if isinstance(cause, ImportError):
            raise InputError(f"its node needs gemmpick[gpu] installed ({cause})") from None
        if isinstance(cause, InputError | OSError):
            raise cause from None
        raise
    except ray.exceptions.RayError as error:
        raise ConnectionError("the Ray node or its actor was lost") from error


@contextmanager
def remote_sources(address: str) -> Iterator[list[RemoteSource]]:
    """A source, not yet open, on each free GPU of the cluster."""
    _connect(address)
    try:
        if not (total := int(ray.cluster_resources().get("GPU", 0))):
            raise InputError(f"the Ray cluster at {address} has no GPU")
        on_gpu: Any = ray.remote(num_cpus=0, num_gpus=1)(_GpuActor)
        actors = {actor.place.remote(): actor for actor in (on_gpu.remote() for _ in range(total))}
        placed, _ = ray.wait(list(actors), num_returns=total, timeout=_PLACEMENT_SECONDS)
        sources, cause = [], "taken by other Ray jobs"
        for answer in placed:
            try:
                sources.append(RemoteSource(actors[answer], *ray.get(answer)))
                del actors[answer]
            except ray.exceptions.RayError:
                cause = "on nodes that were lost or cannot import gemmpick"
        for unused in actors.values():
            ray.kill(unused)
        message = f"{len(actors)} of the {total} GPUs of the Ray cluster at {address} are {cause}"
        if not sources:
            raise InputError(message)
        if actors:
            warnings.warn(message, stacklevel=2)
        yield sources
    finally:
        ray.shutdown()  # which ends the actors


def _connect(address: str) -> None:
    try:
        # Ray would try a dead address for minutes, and start a new cluster for some words.
        if address != "auto":
            parts = urlsplit(f"//{address}")
            if not (parts.hostname and parts.port):
                raise ValueError("give HOST:PORT of its head node, or auto")
            socket.create_connection((parts.hostname, parts.port), _CONNECT_SECONDS).close()
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise InputError(f"cannot join a Ray cluster at {address!r}: {error}") from None
