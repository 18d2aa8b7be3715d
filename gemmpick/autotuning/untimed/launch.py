"""One launch of a kernel with one config, in names that all kernels share."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import triton.language as tl

from gemmpick.autotuning.identity import plain_value, tensors_in
from gemmpick.autotuning.untimed.tiles import FAR, Element, TileValue
from gemmpick.autotuning.untimed.walking import work_of

_OPTIONS = {"num_warps": 4, "num_stages": 3, "num_ctas": 1, "maxnreg": 255}


class ConfigLaunch(NamedTuple):
    arguments: Mapping[str, Any]  # from `outline`, with the config's and the heuristics' values
    grid: Sequence[int]


def outline(value: Any) -> Any:
    """An argument as JSON holds it. Of a tensor, only the dtype and the shape are kept."""
    if isinstance(value, tl.constexpr):
        return outline(value.value)
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, tuple | list):
        return list(map(outline, value))
    for _, tensor in tensors_in(value):
        dtype = str(tensor.dtype).removeprefix("torch.")
        block = list(getattr(value, "block_shape", ()))
        return {"dtype": dtype, "shape": list(getattr(tensor, "shape", ())), "block": block}
    return plain_value(value)


def facts_of(kernel: Any, launches: Sequence[ConfigLaunch]) -> list[dict[str, float]]:
    """The source is read once for the launches that differ only in warps or stages."""
    names, read, found = set(kernel.arg_names), {}, []
    for arguments, grid in launches:
        own = {name: value for name, value in arguments.items() if name in names}
        if (same := repr((own, grid))) not in read:
            read[same] = work_of(kernel, {name: _seen(x) for name, x in own.items()}, grid)
        options = {name: arguments.get(name, usual) or 1 for name, usual in _OPTIONS.items()}
        sizes = {"programs": math.prod(grid), "tensor_bytes": sum(map(_bytes, own.values()))}
        found.append(options | sizes | read[same])
    return found


def _seen(argument: Any) -> Any:
    """As the kernel sees it."""
    if isinstance(argument, list):
        return tuple(map(_seen, argument))
    if not isinstance(argument, dict):
        return argument
    block = tuple(argument["block"])
    strides = (*[FAR] * (len(block) - 1), 1) if block else None
    return TileValue(block, Element.named(argument["dtype"]).pointer(), strides)


def _bytes(argument: Any) -> float:
    if isinstance(argument, list):
        return sum(map(_bytes, argument))
    if not isinstance(argument, dict):
        return 0
    return math.prod(argument["shape"]) * Element.named(argument["dtype"]).size
