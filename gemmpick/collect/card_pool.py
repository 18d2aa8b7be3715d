"""Several cards of one model as one `TimingSource`."""

from __future__ import annotations

import math
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from queue import SimpleQueue
from typing import NamedTuple

from gemmpick.collect.live import compile_order
from gemmpick.collect.source import Job, TimingSource
from gemmpick.dataset import Setup, Sweep
from gemmpick.dataset.merging import check_comparable, versions_of


class PoolMember(NamedTuple):
    name: str
    source: TimingSource
    halt: Callable[[], None]  # makes a `measure` in another thread return soon


class PooledSource:
    """Each job goes whole to one card. If a card raises OSError, the others take its jobs."""

    def __init__(self, cards: Sequence[PoolMember]) -> None:
        first, setups = cards[0], [card.source.setup for card in cards]
        for card in cards[1:]:
            check_comparable(first.source.setup, card.source.setup, (first.name, card.name))
        self.setup: Setup = setups[0]._replace(versions=versions_of(setups))
        self._threads = {card: ThreadPoolExecutor(1) for card in cards}
        self._working = list(cards)
        self._closed = False

    def close(self) -> None:
        self._closed = True
        for card in self._threads:
            card.halt()
        for thread in self._threads.values():
            thread.shutdown()

    def measure(self, jobs: Sequence[Job], deadline: float) -> Iterator[Sweep]:
        waiting = [jobs[index] for index in compile_order(jobs)]
        shares: dict[PoolMember, list[Job]] = {}  # each busy card's unfinished jobs
        events: SimpleQueue[tuple[PoolMember, Sweep | Future[None]]] = SimpleQueue()
        stopping = threading.Event()

        def work(card: PoolMember, share: Sequence[Job]) -> None:
            for sweep in card.source.measure(share, deadline):
                events.put((card, sweep))
                if stopping.is_set():
                    return

        def assign(card: PoolMember) -> None:
            # A long share lets a card compile ahead, and short ones at the end finish together.
            size = math.ceil(len(waiting) / (2 * len(self._working)))
            shares[card], waiting[:size] = waiting[:size], []
            ending = self._threads[card].submit(work, card, tuple(shares[card]))
            ending.add_done_callback(lambda ended: events.put((card, ended)))

        try:
            while not self._closed:
                for card in self._working:
                    if waiting and card not in shares and time.monotonic() < deadline:
                        assign(card)
                if not shares:
                    return
                card, event = events.get()
                if isinstance(event, Sweep):
                    del shares[card][[job.problem for job in shares[card]].index(event.problem)]
                    yield event
                    continue
                unfinished = shares.pop(card)
                if error := event.exception():
                    self._drop(card, error)
                    waiting[:0] = unfinished
        finally:
            stopping.set()

    def _drop(self, card: PoolMember, error: BaseException) -> None:
        if not isinstance(error, OSError) or len(self._working) == 1:
            raise error
        self._working.remove(card)
        warnings.warn(f"{card.name} is left out, and others do its work: {error}", stacklevel=2)


@contextmanager
def pooled(cards: Sequence[PoolMember]) -> Iterator[list[TimingSource]]:
    """A source for each GPU model, the most numerous first."""
    models: dict[tuple[str, int], list[PoolMember]] = {}
    for card in cards:
        gpu = card.source.setup.gpu
        models.setdefault((gpu.name, gpu.sms), []).append(card)
    order = sorted(models, key=lambda model: (-len(models[model]), model))
    pools = [PooledSource(models[model]) for model in order]
    try:
        yield list(pools)
    finally:
        for pool in pools:
            pool.close()
