"""Opening every card there is, on this machine or on a Ray cluster."""

import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import TypeVar

import torch

from gemmpick.collect.card_pool import CardSource, pooled
from gemmpick.collect.live import LiveSource
from gemmpick.collect.source import TimingSource
from gemmpick.core.errors import InputError
from gemmpick.kernels import OPERATIONS, operation_named

Opened = TypeVar("Opened", bound=CardSource)


@contextmanager
def open_source(ray: str | None = None, timeout: float = 60) -> Iterator[TimingSource]:
    """One timing source over the local GPUs, or over those of the Ray cluster at the address `ray`.

    Timings of different models cannot be mixed, so only the most numerous is used.
    """
    with source_per_model(ray, timeout) as (source, *others):
        if others:
            unused = ", ".join(other.setup.gpu.name for other in others)
            warnings.warn(f"using the {source.setup.gpu.name}, and not the {unused}", stacklevel=3)
        yield source


def source_per_model(ray: str | None, timeout: float) -> AbstractContextManager[list[TimingSource]]:
    """The most numerous model comes first."""
    if ray is None:
        return _on_this_machine(timeout)
    return on_cluster(ray, partial(_open_on_node, timeout, _family_digests()))


@contextmanager
def _on_this_machine(timeout: float) -> Iterator[list[TimingSource]]:
    ids = _visible_ids()
    if len(ids) <= 1:
        with LiveSource(timeout) as only:
            yield [only]
        return
    openers = {
        f"GPU {each}": partial(LiveSource, timeout, card=each, cards=len(ids)) for each in ids
    }
    with ExitStack() as stack:
        sources = {name: stack.enter_context(source) for name, source in _opened(openers).items()}
        yield stack.enter_context(pooled(sources))


def _visible_ids() -> list[str]:
    """For each card, the CUDA_VISIBLE_DEVICES that shows it alone."""
    count = torch.cuda.device_count()
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return [str(each).strip() for each in (listed.split(",") if listed else range(count))][:count]


@contextmanager
def on_cluster(address: str, opener: Callable[[int], TimingSource]) -> Iterator[list[TimingSource]]:
    """`opener` runs on each GPU's node, and is given the number of GPUs on that node."""
    from gemmpick.collect.cluster import remote_sources

    with remote_sources(address) as remote:
        sources = _opened({source.name: partial(source.open, opener) for source in remote})
        with pooled(sources) as pools:
            yield pools


def _family_digests() -> dict[str, str]:
    return {
        f"{name} {family}": digest
        for name in OPERATIONS
        for family, digest in operation_named(name).space.digests().items()
    }


def _open_on_node(timeout: float, digests: Mapping[str, str], cards: int) -> TimingSource:
    here = _family_digests()
    if differing := [family for family in digests if here.get(family) != digests[family]]:
        raise InputError(
            f"its node has other code of the {', '.join(differing)} kernels: "
            "install the same gemmpick on every node"
        )
    return LiveSource(timeout, cards=cards)


def _opened(openers: Mapping[str, Callable[[], Opened]]) -> dict[str, Opened]:
    """Opens all at once. A card that fails is left out, unless they all do."""
    threads = ThreadPoolExecutor(len(openers))
    futures = {name: threads.submit(opener) for name, opener in openers.items()}
    threads.shutdown(wait=False)
    opened, failures = {}, []
    for name, future in futures.items():
        try:
            opened[name] = future.result()
        except (InputError, OSError) as error:
            failures.append(f"{name} cannot be used: {error}")
    if not opened:
        raise InputError(failures[0])
    for failure in failures:
        warnings.warn(failure, stacklevel=2)
    return opened
