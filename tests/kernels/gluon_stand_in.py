"""Runs a warp-specialised kernel's Python on the CPU, with a thread for each partition.

Triton's interpreter cannot run Gluon. This checks indices, barrier phases and the reuse of buffers,
and nothing about layouts. Asynchronous work reads its buffer as late as the card may: at the wait.
"""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from operator import mul
from types import FunctionType, SimpleNamespace

import torch
from triton import JITFunction
from triton.experimental.gluon.language import constexpr
from triton.tools.tensor_descriptor import TensorDescriptor

from gemmpick.kernels.backends.plan import INTERPRETED
from gemmpick.kernels.common.rounding import ceil_div
from gemmpick.kernels.experts.by_torch import ACTIVATE

_DEADLOCK_SECONDS = 20
_ALL = torch.tensor(True)
_own = threading.local()


class Registers(torch.Tensor):
    type = SimpleNamespace(layout=None)

    def split(self):
        return self.unbind(-1)


class Shared:
    def __init__(self, memory):
        self.memory, self.shape = memory, memory.shape

    def index(self, position):
        assert 0 <= position < self.shape[0]
        return Shared(self.memory[position])

    def permute(self, order):
        return Shared(self.memory.permute(order))

    def reshape(self, shape):
        return Shared(self.memory.view(shape))

    def load(self, layout):
        return self.memory.clone()

    def store(self, values):
        self.memory.copy_(values)


class Address:
    """Into a tensor. An access outside it fails."""

    def __init__(self, tensor, at=0):
        self.tensor, self.at = tensor, torch.as_tensor(at)
        self.dtype = SimpleNamespace(element_ty=tensor.dtype)
        span = 1 + sum(
            (size - 1) * x for size, x in zip(tensor.shape, tensor.stride(), strict=True)
        )
        self.memory = tensor.as_strided((span,), (1,))

    def __add__(self, offset):
        assert (torch.as_tensor(offset) >= 0).all()
        return Address(self.tensor, self.at + offset)

    def load(self, present=_ALL, other=0):
        if not self.at.dim():
            return self.memory[self.at].item()
        return self.memory[self.at.where(present, 0)].where(present, other)

    def store(self, values, present):
        self.memory[self.at[present]] = values[present]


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
    """The places in memory that a copy reaches, and the corner of `shared` that they match."""
    assert tuple(shared.shape) == descriptor.block_shape and min(at) >= 0
    sides = [
        max(0, min(x, y - z)) for x, y, z in zip(shared.shape, descriptor.shape, at, strict=True)
    ]
    first = sum(map(mul, at, descriptor.strides)) % 2**63  # as addresses of 16-bit elements wrap
    places = torch.tensor(first - 2**63 * (first >= 2**62))
    for side, stride in zip(sides, descriptor.strides, strict=True):
        places = places[..., None] + torch.arange(side) * stride
    assert (places >= 0).all()
    return descriptor.memory, places, shared.memory[tuple(map(slice, sides))]


def _tma_load(descriptor, at, barrier, shared):
    memory, places, inside = _overlap(descriptor, at, shared)
    shared.memory.zero_()
    inside.copy_(memory[places].float() if memory.itemsize > 1 else memory.float()[places])
    barrier.update(0, -shared.memory.numel() * descriptor.dtype.itemsize)


def _copy_async(shared, addresses, present):
    shared.memory.zero_()[present] = addresses.memory[addresses.at[present]].float()


def _copies_arrive(barrier, increment_count):
    barrier.update(_own.threads, 0)


def _store_wait(in_flight):
    while len(_own.stores) > in_flight:
        memory, places, inside = _own.stores.pop(0)
        memory[places] = inside.to(memory.dtype)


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
    def run(function, arguments, own_warps):
        _own.products, _own.stores, _own.threads = [], [], 32 * own_warps
        function(*arguments)

    with ThreadPoolExecutor(len(partitions)) as threads:
        list(threads.map(run, *zip(*partitions, strict=True), [4, *warps]))


def _gather(vector, positions, present):
    values = torch.zeros(len(positions))
    if present.any():
        values[present] = vector.memory[positions[present]].float()
    return values


def _locate(tile, m, n, by_entry, by_band, by_last_height, block_m, block_n, group_m):
    down, across = divmod(tile, ceil_div(n, block_n))
    return 0, down * block_m, across * block_n


def _place_in(tile, rows, column_tiles, by_column_tiles, block_m):
    down, across = divmod(tile, column_tiles)
    return down * block_m, across


def _place_of(tile, mark, grouping, block_m):
    offsets, _, _, column_tiles, _ = grouping
    first_row_tile, group = divmod(mark, 1024)
    start, end = [0, *offsets.memory.tolist()][group : group + 2]
    row, across = _place_in(tile - first_row_tile * column_tiles, 0, column_tiles, 0, block_m)
    return group, start + row, end, across


def _end_of(offsets, group, groups, rows):
    return min(max(offsets.memory[group].item(), 0), rows) if 0 <= group < groups else 0


def _nothing(*arguments):
    return None


def _scope(kernel, block, blocks):
    """The kernel's globals, with Gluon and the shared device functions replaced."""
    gl = SimpleNamespace(
        program_id=lambda axis: block, num_programs=lambda axis: blocks,
        static_range=range, to_tensor=int, where=lambda test, yes, no: yes if test else no,
        zeros=lambda shape, dtype, layout: torch.zeros(shape).as_subclass(Registers),
        zeros_like=torch.zeros_like, arange=lambda start, end, layout: torch.arange(start, end),
        convert_layout=lambda values, layout: values, float32=None, int64="barriers",
        allocate_shared_memory=_allocate, warp_specialize=_specialise,
        load=Address.load, store=Address.store,
        inline_asm_elementwise=lambda code, constraints, values, *_, **__: values[0],
        SwizzledSharedLayout=_nothing, SliceLayout=_nothing, BlockedLayout=_nothing,
        NVMMADistributedLayout=_nothing, NVMMASharedLayout=_nothing,
        cast=lambda value, dtype: value, int32=None, uint32=None, minimum=min,
        maximum=lambda value, least: value + (least - value) * (value < least),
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
        "tma": SimpleNamespace(store_wait=_store_wait),
        "copy_async": _copy_async,
        "async_copy": SimpleNamespace(mbarrier_arrive=_copies_arrive),
        "tma_load": _tma_load,
        "tma_store": lambda *copy: _own.stores.append(_overlap(*copy)),
        "group_barrier": _nothing,
        "await_inputs": _nothing,
        "locate": _locate,
        "place_in": _place_in,
        "place_of": _place_of,
        "divide": lambda value, by: (
            (value if isinstance(value, int) else value.long()) * (by & 0xFFFFFFFF) >> (by >> 32)
        ),
        "blocks_in": ceil_div,
        "end_of": _end_of,
        "halves": lambda values: values.chunk(2, 1),
        "activate": lambda gate, name: ACTIVATE[name](gate),
        "load_bias": lambda bias, size, at: _gather(bias, at, at < size),
        "load_scales": lambda scales, step, at, size: _gather(scales, at * step, at < size),
    }
    modules = [kernel.fn.__globals__]
    for names in modules:
        for name, value in names.items():
            if isinstance(value, constexpr):
                scope.setdefault(name, value.value)
            elif isinstance(value, type(kernel)) and name not in scope:
                scope[name] = FunctionType(value.fn.__code__, scope)
                modules.append(value.fn.__globals__)
    return scope


def _resolved(argument):
    if isinstance(argument, TensorDescriptor):
        base, block = argument.base, tuple(argument.block_shape)
        return SimpleNamespace(
            memory=Address(base).memory, shape=argument.shape, strides=argument.strides,
            block_shape=block, dtype=base.dtype, layout=None,
        )  # fmt: skip
    return Address(argument) if isinstance(argument, torch.Tensor) else argument


class _StandIn:
    def __init__(self, kernel):
        self.kernel = kernel

    def __getitem__(self, grid):
        def run(**named):
            arguments = [_resolved(named[name]) for name in self.kernel.arg_names]
            for block in range(grid[0]):
                scope = _scope(self.kernel, block, grid[0])
                scope[self.kernel.__name__](*arguments)

        return run


def run_on_cpu(plan, operands):
    """Triton's interpreter runs the plan's other kernels."""
    launches = (
        x._replace(kernel=_StandIn(x.kernel)) if isinstance(x.kernel, JITFunction) else x
        for x in plan.launches
    )
    plan._replace(launches=tuple(launches)).interpret(operands)


def runner(plan, gpu):
    """As `plan.runner`, and for Gluon kernels with no card too."""
    return partial(run_on_cpu, plan) if INTERPRETED else plan.runner(gpu)
