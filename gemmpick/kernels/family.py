"""What a kernel family provides, and the rules of legality that the tiled ones share."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from gemmpick.kernels.plan import Call, Plan
from gemmpick.problem import ITEM_BYTES, LAYOUTS, Gpu, Instance, Legality

Params = dict[str, Any]
Bounds = dict[str, tuple[int, int]]
Kinds = tuple[tuple[str, str], ...]

HALF: Kinds = tuple((layout, dtype) for dtype in ("bfloat16", "float16") for layout in LAYOUTS)
UNBOUNDED = 2**62
ALIGNED = (16, 16)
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
_SHORT_NAMES |= {"persistent": "p", "subtiles": "e"}


class Family(NamedTuple):
    name: str
    instances: tuple[Instance, ...]
    # None for the vendor, whose call is torch's own.
    plan: Callable[[Params, Call, Gpu], Plan] | None
    # Makes an instance of a tile from elsewhere, in the families that take any tile.
    adopt: Callable[[Params], Instance] | None = None


def tiles(rows: str, **common: int) -> list[Params]:
    """Parse `64x128x32/3/4`: block_m x block_n x block_k / stages / warps."""
    names = ("block_m", "block_n", "block_k", "stages", "warps")
    numbers = (map(int, row.replace("x", "/").split("/")) for row in rows.split())
    return [dict(zip(names, row, strict=True)) | common for row in numbers]


def instance(
    family: str,
    params: Params,
    bounds: Bounds,
    kinds: Kinds = HALF,
    staging_bytes: int = 0,
) -> Instance:
    """`staging_bytes` is shared memory that the output holds while the pipeline is full."""
    block_m, block_n, block_k = params["block_m"], params["block_n"], params["block_k"]
    words = [family, f"{block_m}x{block_n}x{block_k}"]
    words += [f"{short}{params[name]}" for name, short in _SHORT_NAMES.items() if name in params]
    if params.get("swap") and family != "swapped":
        words.append("swap")
    item_bytes = max(ITEM_BYTES[dtype] for _, dtype in kinds)
    pipeline = params["stages"] * (block_m + block_n) * block_k * item_bytes
    # After the last step, the output is transposed through the pipeline's memory.
    shared_bytes = max(pipeline + staging_bytes, min(block_m * block_n * 4, 2**16))
    legality = Legality(
        kinds,
        _intersect(INDEXABLE, _worth_trying(params), bounds),
        capability=90 if params.get("tma") else 80,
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
    if block_n < 64:
        bounds["n"] = (1, UNBOUNDED if params.get("swap") or block_m < 64 else 64 * block_n)
    if "split_k" in params:
        bounds["k"] = (3 * block_k, UNBOUNDED)
        bounds["outputs"] = (1, 128 * params["fill"] * block_m * block_n)
    return bounds


def _intersect(*every: Bounds) -> tuple[tuple[str, int, int], ...]:
    merged: Bounds = {}
    pairs: Iterable[tuple[str, tuple[int, int]]] = (pair for one in every for pair in one.items())
    for name, (least, most) in pairs:
        known_least, known_most = merged.get(name, (least, most))
        merged[name] = max(least, known_least), min(most, known_most)
    return tuple((name, least, most) for name, (least, most) in merged.items())
