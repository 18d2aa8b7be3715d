"""What a kernel family provides, and the rules of legality that the tiled ones share."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from gemmpick.core.dtypes import ITEM_BYTES
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import Instance
from gemmpick.core.legality import UNBOUNDED, Legality
from gemmpick.core.problem import LAYOUTS
from gemmpick.kernels.backends.plan import Plan
from gemmpick.kernels.common.call import Call
from gemmpick.kernels.dense.operands import DenseForm

Params = dict[str, Any]
Bounds = dict[str, tuple[int, int]]

WIDE_LOADS: Bounds = {"vector_inputs": (16, 16)}
TMA_LOADS: Bounds = {"start_inputs": (16, 16)}
# Indices inside the kernels are 32-bit, and only offsets are 64-bit.
INDEXABLE: Bounds = {
    "m": (1, 2**30),
    "n": (1, 2**30),
    "k": (1, 2**30),
    "batch": (1, 2**30),
    "outputs": (1, 2**34),
}
_BARRIER_BYTES = 1024
_SHORT_NAMES = {"stages": "s", "warps": "w", "group_m": "g", "split_k": "k", "fill": "f"}
_SHORT_NAMES |= {"persistent": "p", "subtiles": "e", "entries": "b"}


class Elements(NamedTuple):
    """Inputs of one width. A tile's shared memory depends on it, so each has its own instances."""

    suffix: str
    layouts: tuple[str, ...]
    dtypes: tuple[str, ...]
    capability: int
    variants: Bounds


_UNSCALED: Bounds = {"scale": (0, 0), "preshuffled": (0, 0)}
HALF = Elements("", LAYOUTS, ("bfloat16", "float16"), 80, _UNSCALED | {"out_bytes": (2, 2)})
FP32 = Elements("fp32", LAYOUTS, ("float32",), 80, _UNSCALED | {"out_bytes": (4, 4)})
_SCALED: Bounds = {"scale": (1, 2), "preshuffled": (0, 0), "batch": (1, 1), "out_bytes": (2, 4)}
FP8 = Elements("fp8", ("rc",), ("float8_e4m3fn",), 89, _SCALED)


class Family(NamedTuple):
    name: str
    instances: tuple[Instance, ...]
    plan: Callable[[Params, Call, Gpu], Plan]
    # Makes instances of tiles from elsewhere, in the families that take any tile.
    adopt: Callable[[Iterable[Params]], tuple[Instance, ...]] | None = None
    obstacle: Callable[[Any], str | None] = lambda form: None
    # Imports and gives the function that `plan` calls, where that is imported on first use.
    planner: Callable[[], Callable[[Params, Call, Gpu], Plan]] | None = None

    @property
    def prepare(self) -> bool:
        return self.name == "cublaslt"

    def is_available(self) -> bool:
        return not self.obstacle(DenseForm())


def tiles(rows: str, **common: int) -> list[Params]:
    """Parse `64x128x32/3/4`: block_m x block_n x block_k / stages / warps."""
    names = ("block_m", "block_n", "block_k", "stages", "warps")
    numbers = (map(int, row.replace("x", "/").split("/")) for row in rows.split())
    return [dict(zip(names, row, strict=True)) | common for row in numbers]


def is_triton_tile(params: Params) -> bool:
    sides = {params["block_m"], params["block_n"], params["block_k"]}
    return sides <= {16, 32, 64, 128, 256, 512} and params["warps"] in (1, 2, 4, 8, 16)


def instances(
    family: str, every: Iterable[Params], bounds: Bounds, elements: Elements = HALF
) -> tuple[Instance, ...]:
    return tuple(_instance(family, params, bounds, elements) for params in every)


def _instance(family: str, params: Params, bounds: Bounds, elements: Elements) -> Instance:
    block_m, block_n, block_k = params["block_m"], params["block_n"], params["block_k"]
    words = [family, f"{block_m}x{block_n}x{block_k}"]
    words += [f"{short}{params[name]}" for name, short in _SHORT_NAMES.items() if name in params]
    if params.get("swap") and family != "swapped":
        words.append("swap")
    if elements.suffix:
        words.append(elements.suffix)
    pipeline = params["stages"] * (block_m + block_n) * block_k * ITEM_BYTES[elements.dtypes[0]]
    if "subtiles" in params:  # a 16-bit output and its bias are staged while the pipeline is full
        bounds = bounds | {"out_bytes": (2, 2)}
        pipeline += 2 * block_m * block_n // params["subtiles"] + 4 * block_n
    # After the last step, the output is transposed through the pipeline's memory.
    shared_bytes = max(pipeline, min(block_m * block_n * 4, 2**16)) * params.get("entries", 1)
    legality = Legality(
        tuple((layout, dtype) for dtype in elements.dtypes for layout in elements.layouts),
        intersect(INDEXABLE, elements.variants, _worth_trying(params), bounds),
        capability=90 if params.get("tma") else elements.capability,
        shared_bytes=shared_bytes + _BARRIER_BYTES,
    )
    return Instance("_".join(words), family, tuple(params.items()), legality)


def _worth_trying(params: Params) -> Bounds:
    """Leave out the problems on which a tile is hopeless, so that sweeps do not wait for it."""
    block_m, block_n, block_k = params["block_m"], params["block_n"], params["block_k"]
    bounds: Bounds = {}
    if params.get("swap"):
        bounds["m"] = (1, 8 * block_m)
    elif block_m < 64:
        bounds["m"] = (1, 64 * block_m)
    if block_n < 64 <= block_m:
        bounds["outputs"] = (1, 2048 * block_m * block_n)
    if "split_k" in params:
        bounds["k"] = (3 * block_k, UNBOUNDED)
        bounds["outputs"] = (1, 128 * params["fill"] * block_m * block_n)
    return bounds


def intersect(*every: Bounds) -> tuple[tuple[str, int, int], ...]:
    merged: Bounds = {}
    pairs: Iterable[tuple[str, tuple[int, int]]] = (pair for one in every for pair in one.items())
    for name, (least, most) in pairs:
        known_least, known_most = merged.get(name, (least, most))
        merged[name] = max(least, known_least), min(most, known_most)
    return tuple((name, least, most) for name, (least, most) in merged.items())
