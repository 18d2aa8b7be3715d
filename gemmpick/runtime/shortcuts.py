"""Repeating the decision about an eager call, without making it again.

Python takes about 0.1 µs to read one property of a tensor, and several times that between a model's
other operations. So each public function looks up a key of a few properties, and calls what it
finds with the arguments of torch's function. Where the pick is torch's, which is right for any
tensors, that is torch's function itself.

A kernel is right only if all else is as it was. Dynamo's guard compares the tensors in one native
call: type, dtype, device, sizes, strides, `requires_grad`, and the dispatch keys, which show lazy
negation, autocast, tracers and transforms.
"""

from collections.abc import Callable, Hashable
from functools import partial
from itertools import takewhile
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from gemmpick.kernels.operands import Operands
from gemmpick.kernels.plan import Slot
from gemmpick.runtime import eager, settings
from gemmpick.runtime.eager import Named, Tensors
from gemmpick.runtime.products import SCALED_MM, Product
from gemmpick.runtime.routes import Route, ToTorch

_MOST_KEYS = 2**16
_MOST_FOR_A_KEY = 8

Reader = Callable[[], object]  # of a setting that no guard sees
Multiply = Callable[[Tensors], Tensor]


class Shortcuts:
    """For the calls that share a key. With None for a key, nothing is remembered."""

    def __init__(self, product: Product, named: Named, key: Hashable) -> None:
        self._product, self._named, self._key = product, named, key
        self._settings = settings.current
        self._tensors = 0  # which come first among the arguments
        self._guarded: list[tuple[Any, list[tuple[Reader, object]], Multiply]] = []

    def decide(self, *arguments: Any) -> Tensor:
        remember = partial(self._remember, arguments) if self._key else None
        return eager.run(self._product, *self._product.split(arguments), self._named, remember)

    def _repeat(self, *arguments: Any) -> Tensor:
        tensors = arguments[: self._tensors]
        if _are_usual(tensors):
            for fits, readings, multiply in self._guarded:
                if fits(*tensors):
                    for read, expected in readings:
                        if read() != expected:
                            break
                    else:
                        return multiply(arguments)
        return self.decide(*arguments)

    def _remember(self, arguments: Tensors, found: Route | ToTorch) -> None:
        tensors = tuple(takewhile(torch.is_tensor, arguments))
        a, b = tensors[:2]
        known, native = self._settings.shortcuts, self._product.native
        if isinstance(found, ToTorch) and self._product is SCALED_MM and b.dim() > 2:
            return  # torch's function takes no preshuffled weight
        if len(known) >= _MOST_KEYS:
            known.clear()
        # A key says little about A, so the usual A speaks for the others, unless one may be pinned.
        speaks_for_all = a.is_contiguous() and not self._settings.pins
        if speaks_for_all and found is ToTorch.ALWAYS:
            known[self._key] = native
        elif speaks_for_all and found is ToTorch.HERE and a.is_cuda and not eager.is_capturing():
            known[self._key] = _outside_graphs(native, self._repeat, a.get_device())
        elif _are_usual(tensors) and len(set(map(id, tensors))) == len(tensors):
            multiply = (
                _launcher(found, self._product)
                if isinstance(found, Route)
                else lambda arguments: native(*arguments)
            )
            readings = [(read, read()) for read in _readers(tensors)]
            self._tensors = len(tensors)
            latest = _guard(tensors), readings, multiply
            self._guarded = [latest, *self._guarded][:_MOST_FOR_A_KEY]
            known[self._key] = self._repeat


def _outside_graphs(
    native: Callable[..., Tensor], in_a_graph: Callable[..., Tensor], device: int
) -> Callable[..., Tensor]:
    stream, is_capturing = torch._C._cuda_getCurrentRawStream, eager.is_capturing

    def multiply(*arguments: Any) -> Tensor:
        # The default stream is 0 and is never captured, which saves asking the driver.
        return (in_a_graph if stream(device) and is_capturing() else native)(*arguments)

    return multiply


def _are_usual(tensors: Tensors) -> bool:
    """Aligned, and not nested: a guard would end the process, by an exception that none catches."""
    try:
        for x in tensors:
            if x.is_nested or x.data_ptr() & 15:
                return False
    except (AttributeError, RuntimeError):  # no tensor, or no memory to point at
        return False
    return True


def _guard(tensors: Tensors) -> Callable[..., bool]:
    """It never passes a tensor that is given twice."""
    guards: Any = torch._C._dynamo.guards
    return guards.TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None).check


def _readers(tensors: Tensors) -> list[Reader]:
    a = tensors[0]
    readers: list[Reader] = [
        torch._C._len_torch_dispatch_stack,
        partial(getattr, forward_ad, "_current_level"),
    ]
    if any(x.requires_grad for x in tensors):
        readers.append(torch.is_grad_enabled)
    if torch._C._is_any_autocast_enabled():
        readers.append(partial(torch.get_autocast_dtype, a.device.type))
    if a.is_cuda:
        stream = partial(torch._C._cuda_getCurrentRawStream, a.get_device())
        # The default stream is 0 and is never captured, which saves asking the driver.
        readers += torch._C._cuda_getDevice, eager.is_capturing if stream() else stream
    return readers


def _launcher(found: Route, product: Product) -> Multiply:
    run, allocate, _ = found
    # After the arguments come the output, and a None for each operand that they lack.
    positions = [-1] * len(Operands._fields)
    positions[: len(product.positions)] = (-1 if x is None else x for x in product.positions)
    positions[Slot.C] = -2
    operands_of = itemgetter(*positions)

    def launch(arguments: Tensors) -> Tensor:
        out = allocate()
        run(tuple.__new__(Operands, operands_of((*arguments, out, None))))
        return out

    return launch
