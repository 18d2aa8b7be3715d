"""The products that some code runs: as a workload, or to list the instances that could run one."""

import os
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from gemmpick.core.instance import VENDOR, Instance
from gemmpick.core.key import Key
from gemmpick.core.operation import AnyProblem
from gemmpick.core.problem import SCALES
from gemmpick.core.steps import input_names, inputs_of
from gemmpick.files import replacing
from gemmpick.kernels import operation_of
from gemmpick.kernels.common.call import Call
from gemmpick.kernels.dense.space import SPACE
from gemmpick.runtime import describing, eager, hook
from gemmpick.runtime.hook.product import FUNCTION, Product
from gemmpick.runtime.selectors import card_of
from gemmpick.selector.filtering import Filter
from gemmpick.workloads.listing import Listing
from gemmpick.workloads.record import PACKED, LeadingDims
from gemmpick.workloads.spreadsheet import write_csv
from gemmpick.workloads.workload import WorkloadEntry


class _Thread(threading.local):
    recordings: tuple[Counter[Key], ...] = ()  # of the calls that do not pass the hook


_thread = _Thread()


def is_recording() -> bool:
    return bool(_thread.recordings)


def note(*keys: Key) -> None:
    """Add calls that do not pass the hook to this thread's recordings."""
    for counts in _thread.recordings:
        counts.update(keys)


@contextmanager
def record(path: str | os.PathLike[str]) -> Iterator[None]:
    """Write the GEMMs that this thread runs in the block, patched or not, as a CSV workload.

    What was seen is written even if the block raises.
    """
    seen: list[tuple[Product, int]] = []
    keys: Counter[Key] = Counter()
    failure, outer = None, _thread.recordings
    # Opened first, so that a path that cannot be written fails before the program runs.
    with replacing(Path(path)) as draft, draft.open("w", newline="") as stream:
        try:
            _thread.recordings = *outer, keys
            with _recording(seen, "CUDA", "CPU", "Meta"):
                yield
        except BaseException as error:
            if not (seen or keys):
                raise
            failure = error
        finally:
            _thread.recordings = outer
        counts: Counter[tuple[AnyProblem, LeadingDims]] = Counter()
        for product, calls in seen:
            if form := _as_in_a_workload(product):
                counts[form] += calls
        counts.update({(x, PACKED): n for x, n in keys.items() if not operation_of(x).refusal(x)})
        entries = [WorkloadEntry(*form, Path(path), 0, calls) for form, calls in counts.items()]
        listing = Listing(entries, with_sources=False)
        write_csv(stream, listing.columns, listing)
    if failure:
        raise failure


def _as_in_a_workload(product: Product) -> tuple[AnyProblem, LeadingDims] | None:
    """None for a product that a workload cannot describe."""
    if key := product.key:
        return None if describing.key_obstacle(product, key) else (key, PACKED)
    if not (product.has_known_dtypes and all(product.sizes) and product.scale < len(SCALES)):
        return None
    call = Call.of(product.problem, product.strides)
    lda, ldb, ldc = (x.row_stride if x.row_stride > x.length else None for x in call[1:])
    return call.problem, (lda, ldb, ldc)


def candidates(a: Tensor, b: Tensor) -> list[Instance]:
    """Every instance that can multiply these tensors, torch's own call included."""
    seen: list[tuple[Product, int]] = []
    if a.device == b.device and a.device.type == hook.DEVICE:
        with _recording(seen, "Meta"), suppress(RuntimeError), torch.no_grad():
            hook.module().call_as(FUNCTION, _multiply, _without_memory(a), _without_memory(b))
    if not seen or describing.dense_obstacle(seen[0][0], problem := seen[0][0].problem):
        return [VENDOR]
    legal = _dense_filter().legal(problem, inputs_of(problem), card_of(a.get_device()))
    return [
        x for at, x in enumerate(SPACE.instances()) if legal >> at & 1 and SPACE.is_available(x)
    ]


@cache
def _dense_filter() -> Filter:
    return Filter(SPACE.instances(), input_names(()))


@contextmanager
def _recording(seen: list[tuple[Product, int]], *backends: str) -> Iterator[None]:
    for backend in backends:
        hook.install(backend)
    recording = hook.module().record()
    try:
        yield
    finally:
        seen += [row[1:3] for row in sorted(hook.module().record(recording))]


def _without_memory(x: Tensor) -> Tensor:
    """With the same strides and alignment."""
    memory = torch.empty(2**50, dtype=x.dtype, device="meta")
    view = memory.as_strided(x.shape, x.stride(), x.data_ptr() % 16 // x.itemsize)
    return torch._neg_view(view) if x.is_neg() else view


def _multiply(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype != torch.float8_e4m3fn:
        return torch.matmul(a, b[:, None] if b.dim() == 1 else b)
    one = a.new_ones((), dtype=torch.float32)
    return eager.scaled_mm(a, b, None, None, one, one, torch.bfloat16, False)
