"""Several cards of one model as one `TimingSource`."""

from __future__ import annotations

import math
import threading
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from queue import SimpleQueue
from typing import Protocol

from gemmpick.collect.live import compile_order
from gemmpick.collect.source import Job, TimingSource
from gemmpick.dataset import Setup, Sweep
from gemmpick.dataset.merging import check_comparable, versions_of


class CardSource(TimingSource, Protocol):
    def halt(self) -> None:
        """Makes a `measure` in another thread return soon."""


class PooledSource:
    """Each job goes whole to one card. If a card raises OSError, the others take its jobs."""

    def __init__(self, cards: Mapping[str, CardSource]) -> None:
        first, *others = self._working = list(cards)
        for name in others:
            check_comparable(cards[first].setup, cards[name].setup, (first, name))
        versions = versions_of([card.setup for card in cards.values()])
        self.setup: Setup = cards[first].setup._replace(versions=versions)
        self._cards, self._closed = cards, False
        self._threads = {name: ThreadPoolExecutor(1) for name in cards}

    def close(self) -> None:
        self._closed = True
        for card in self._cards.values():
            card.halt()
        for thread in self._threads.values():
            thread.shutdown()

    def measure(self, jobs: Sequence[Job], deadline: float) -> Iterator[Sweep]:
        waiting = [jobs[index] for index in compile_order(jobs)]
        shares: dict[str, list[Job]] = {}  # each busy card's unfinished jobs
        events: SimpleQueue[tuple[str, Sweep | Future[None]]] = SimpleQueue()
        stopping = threading.Event()

        def work(card: str, share: Sequence[Job]) -> None:
            for sweep in self._cards[card].measure(share, deadline):
                events.put((card, sweep))
                if stopping.is_set():
                    return

        def assign(card: str) -> None:
            # Long shares let a card compile ahead. They shrink, so that the cards end together.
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

    def _drop(self, card: str, error: BaseException) -> None:
        if not isinstance(error, OSError) or len(self._working) == 1:
            raise error
        self._working.remove(card)
        warnings.warn(f"{card} is left out, and others do its work: {error}", stacklevel=2)


@contextmanager
def pooled(cards: Mapping[str, CardSource]) -> Iterator[list[TimingSource]]:
    """A source for each GPU model among the named cards, the most numerous first."""
    models: dict[tuple[str, int], dict[str, CardSource]] = {}
    for name, card in cards.items():
        models.setdefault((card.setup.gpu.name, card.setup.gpu.sms), {})[name] = card
    order = sorted(models, key=lambda model: (-len(models[model]), model))
    with ExitStack() as stack:
        yield [stack.enter_context(closing(PooledSource(models[model]))) for model in order]
