"""The families of dense GEMM that are lists of Triton tiles, and their rules of legality."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from gemmpick.core.dtypes import FP8, HALF_DTYPES, ITEM_BYTES
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import Instance
from gemmpick.core.legality import Legality
from gemmpick.core.problem import LAYOUTS
from gemmpick.kernels.backends.plan import Plan
from gemmpick.kernels.common.call import Call
from gemmpick.kernels.common.family import Family
from gemmpick.kernels.common.split import TILE_EXAMPLES, tile_plan
from gemmpick.kernels.common.tiles import (
    BARRIER_BYTES,
    INDEXABLE,
    NUMBERS_IN_A_NAME,
    Bounds,
    Params,
    intersect,
    pipeline_bytes,
    tile_name,
    transposing_bytes,
    worth_trying,
)

WIDE_LOADS: Bounds = {"vector_inputs": (16, 16)}
TMA_LOADS: Bounds = {"start_inputs": (16, 16)}
_MOST = {"split_k": 256, "fill": 8, "persistent": 8, "subtiles": 2}


class Elements(NamedTuple):
    """Inputs of one width. A tile's shared memory depends on it, so each has its own instances."""

    suffix: str
    layouts: tuple[str, ...]
    dtypes: tuple[str, ...]
    capability: int
    variants: Bounds

    @property
    def kinds(self) -> tuple[tuple[str, str], ...]:
        return tuple((layout, dtype) for dtype in self.dtypes for layout in self.layouts)


_UNSCALED: Bounds = {"scale": (0, 0), "preshuffled": (0, 0)}
_SCALED: Bounds = {"scale": (1, 2), "preshuffled": (0, 0), "batch": (1, 1), "out_bytes": (2, 4)}
OF_16_BITS = Elements("", LAYOUTS, HALF_DTYPES, 80, _UNSCALED | {"out_bytes": (2, 2)})
OF_FP32 = Elements("fp32", LAYOUTS, ("float32",), 80, _UNSCALED | {"out_bytes": (4, 4)})
OF_FP8 = Elements("fp8", ("rc",), (FP8,), 89, _SCALED)


class TileGroup(NamedTuple):
    """Tiles of one family that run the same kinds of problem."""

    tiles: Sequence[Params]
    bounds: Bounds
    elements: Elements = OF_16_BITS


def is_triton_tile(params: Params) -> bool:
    """Whether the general kernels take these parameters."""
    sides = {params["block_m"], params["block_n"], params["block_k"]}
    is_in_range = all(params.get(name, 0) <= most for name, most in _MOST.items())
    return (
        is_in_range and sides <= {16, 32, 64, 128, 256, 512} and params["warps"] in (1, 2, 4, 8, 16)
    )


def tile_family(
    name: str,
    plan: Callable[[Params, Call, Gpu], Plan],
    examples: Sequence[Params],
    *groups: TileGroup,
    takes: Callable[[Params], bool] = lambda params: False,
) -> Family:
    """A program may also name any tile that the kernel `takes`, which is not measured."""
    instances = [tile_instance(name, params, group) for group in groups for params in group.tiles]
    return Family(name, instances, plan, examples, spelt=partial(_spelt, name, groups, takes))


def general_family(
    name: str, *groups: TileGroup, takes: Callable[[Params], bool] = is_triton_tile
) -> Family:
    """A family of the general kernel, which has one block for each tile and share of K."""
    return tile_family(name, tile_plan, TILE_EXAMPLES, *groups, takes=takes)


def _spelt(
    family: str, groups: Sequence[TileGroup], takes: Callable[[Params], bool], name: str
) -> Instance | None:
    """The name's numbers replace those of the first listed tile that is named in the same way."""
    numbers = [int(each) for each in re.findall(r"[1-9][0-9]{0,3}", name)]
    for group in groups if name.startswith(family) else ():
        for listed in group.tiles:
            params = listed | dict(
                zip(filter(listed.get, NUMBERS_IN_A_NAME), numbers, strict=False)
            )
            if takes(params) and (instance := tile_instance(family, params, group)).name == name:
                return instance
    return None


def tile_instance(family: str, params: Params, group: TileGroup) -> Instance:
    _, bounds, elements = group
    pipeline = pipeline_bytes(params, ITEM_BYTES[elements.dtypes[0]])
    if "subtiles" in params:  # a 16-bit output and its bias are staged while the pipeline is full
        bounds = bounds | {"out_bytes": (2, 2)}
        pipeline += (2 * params["block_m"] // params["subtiles"] + 4) * params["block_n"]
    shared_bytes = max(pipeline, transposing_bytes(params)) * params.get("entries", 1)
    legality = Legality(
        elements.kinds,
        intersect(INDEXABLE, elements.variants, worth_trying(params), bounds),
        capability=90 if params.get("tma") else elements.capability,
        shared_bytes=shared_bytes + BARRIER_BYTES,
    )
    swap = "swap" if params.get("swap") and family != "swapped" else ""
    name = tile_name(family, params, swap, elements.suffix)
    return Instance(name, family, tuple(params.items()), legality)
