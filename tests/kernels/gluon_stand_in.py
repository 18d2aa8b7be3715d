"""Runs the warp-specialised kernel's Python on the CPU, with a thread for each partition.

Triton's interpreter cannot run Gluon. This checks indices, barrier phases and the reuse of buffers,
and nothing about layouts. Asynchronous work reads its buffer as late as the card may: at the wait.
"""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import FunctionType, SimpleNamespace

import torch

from gemmpick.kernels.dense.device import warp_specialised
from gemmpick.kernels.plan import Descriptor, Pointer, Size, Stride, ceil_div

_DEADLOCK_SECONDS = 20
_own = threading.local()


class Registers(torch.Tensor):
    type = SimpleNamespace(layout=None)


class Shared:
    def __init__(self, memory):
        self.memory, self.shape = memory, memory.shape

    def index(self, position):
        assert 0 <= position < self.shape[0]
        return Shared(self.memory[position])

    def permute(self, order):
        return Shared(self.memory.permute(order))

    def store(self, values):
        self.memory.copy_(values)


class Barrier:
    def __init__(self):
        self.changed, self.phase, self.bytes = threading.Condition(), 0, 0

    def init(self, count):
        self.count = self.missing = count

    def update(self, arrivals, more_bytes):
        with self.changed:
            self.missing -= arrivals
            self.bytes += more_bytes
            if not self.missing and not self.bytes:
                self.phase, self.missing = self.phase ^ 1, self.count
                self.changed.notify_all()
        time.sleep(0.002)  # whoever waited goes first

    def wait(self, phase):
        with self.changed:
            assert self.changed.wait_for(lambda: self.phase != phase, _DEADLOCK_SECONDS)


def _allocate(dtype, shape, layout):
    if dtype == "barriers":
        return SimpleNamespace(index=[Barrier() for _ in range(shape[0])].__getitem__, shape=shape)
    return Shared(torch.full(shape, torch.nan))


def _overlap(descriptor, at, shared):
    assert tuple(shared.shape) == descriptor.block and min(at) >= 0
    window = descriptor.matrix[at[0] :, at[1] :][: shared.shape[0], : shared.shape[1]]
    return window, shared.memory[: window.shape[0], : window.shape[1]]


def _tma_load(descriptor, at, barrier, shared):
    window, inside = _overlap(descriptor, at, shared)
    shared.memory.zero_()
    inside.copy_(window)
    barrier.update(0, -shared.memory.numel() * descriptor.dtype.itemsize)


def _store_wait(in_flight):
    while len(_own.stores) > in_flight:
        window, inside = _own.stores.pop(0)
        window.copy_(inside)


def _mma(a, b, total, use_acc=True, is_async=False):
    assert is_async
    total = total if use_acc else torch.zeros_like(total)
    _own.products.append(lambda: total.add_(a.memory @ b.memory))
    return total


def _mma_wait(in_flight, results):
    while len(_own.products) > in_flight:
        _own.products.pop(0)()
    return results if len(results) > 1 else results[0]


def _specialise(partitions, warps, registers):
    def run(function, arguments):
        _own.products, _own.stores = [], []
        function(*arguments)

    with ThreadPoolExecutor(len(partitions)) as threads:
        list(threads.map(run, *zip(*partitions, strict=True)))


def _gather(vector, positions, present):
    values = torch.zeros(len(positions))
    if present.any():
        values[present] = vector.flatten()[positions[present]].float()
    return values


def _locate(tile, m, n, by_entry, by_band, by_last_height, block_m, block_n, group_m):
    down, across = divmod(tile, ceil_div(n, block_n))
    return 0, down * block_m, across * block_n


def _nothing(*arguments):
    return None


def _scope(block, blocks):
    """The kernel's globals, with Gluon and the shared device functions replaced."""
    gl = SimpleNamespace(
        program_id=lambda axis: block, num_programs=lambda axis: blocks,
        static_range=range, to_tensor=int, where=lambda test, yes, no: yes if test else no,
        zeros=lambda shape, dtype, layout: torch.zeros(shape).as_subclass(Registers),
        zeros_like=torch.zeros_like, arange=lambda start, end, layout: torch.arange(start, end),
        convert_layout=lambda values, layout: values, float32=None, int64="barriers",
        allocate_shared_memory=_allocate, warp_specialize=_specialise, thread_barrier=_nothing,
        SliceLayout=_nothing, BlockedLayout=_nothing, NVMMADistributedLayout=_nothing,
    )  # fmt: skip
    scope = {
        "gl": gl,
        "hopper": SimpleNamespace(
            warpgroup_mma=_mma,
            warpgroup_mma_wait=_mma_wait,
            warpgroup_mma_init=lambda total: total,
            fence_async_shared=_nothing,
        ),
        "mbarrier": SimpleNamespace(
            init=Barrier.init,
            wait=Barrier.wait,
            expect=lambda barrier, count: barrier.update(1, count),
            arrive=lambda barrier, pred: barrier.update(int(pred), 0),
            MBarrierLayout=_nothing,
        ),
        "tma": SimpleNamespace(
            async_copy_global_to_shared=_tma_load,
            async_copy_shared_to_global=lambda *copy: _own.stores.append(_overlap(*copy)),
            store_wait=_store_wait,
        ),
        "await_inputs": _nothing,
        "locate": _locate,
        "load_bias": lambda bias, size, at: _gather(bias, at, at < size),
        "load_scales": lambda scales, step, at, size: _gather(scales, at * step, at < size),
    }
    for name, value in vars(warp_specialised).items():
        if isinstance(value, warp_specialised.gl.constexpr):
            scope[name] = value.value
        elif isinstance(value, type(warp_specialised.warp_specialised_gemm)):
            scope[name] = FunctionType(value.fn.__code__, scope)
    return scope


def run_on_cpu(plan, operands):
    def resolve(argument):
        if isinstance(argument, Descriptor):
            matrix = operands[argument.pointer.slot].as_strided(argument.shape, argument.strides)
            return SimpleNamespace(
                matrix=matrix, block=argument.block, dtype=matrix.dtype, layout=None
            )
        if isinstance(argument, Pointer):
            return operands[argument.slot]
        return argument.value if isinstance(argument, Size | Stride) else argument

    [launch] = plan.launches
    arguments = [resolve(launch.arguments[name]) for name in launch.kernel.arg_names]
    for block in range(launch.grid[0]):
        _scope(block, launch.grid[0])[launch.kernel.__name__](*arguments)
