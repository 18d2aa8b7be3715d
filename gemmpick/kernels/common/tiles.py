"""Tiles as the parameters of instances: their notation, their names and what they need."""

from typing import Any

from gemmpick.core.legality import UNBOUNDED

Params = dict[str, Any]
Bounds = dict[str, tuple[int, int]]

# Indices inside the kernels are 32-bit, and only offsets are 64-bit.
INDEXABLE: Bounds = dict.fromkeys(("m", "n", "k", "batch"), (1, 2**30)) | {"outputs": (1, 2**34)}
BARRIER_BYTES = 1024
_SIDES = "block_m", "block_n", "block_k"
_SHORT_NAMES = {"stages": "s", "warps": "w", "group_m": "g", "split_k": "k", "fill": "f"}
_SHORT_NAMES |= {"persistent": "p", "subtiles": "e", "entries": "b", "tail": "t"}
NUMBERS_IN_A_NAME = (*_SIDES, *_SHORT_NAMES)  # in order, where the instance has them


def tiles(rows: str, **common: int) -> list[Params]:
    """Parses `64x128x32/3/4`: block_m x block_n x block_k / stages / warps."""
    numbers = (map(int, row.replace("x", "/").split("/")) for row in rows.split())
    return [dict(zip((*_SIDES, "stages", "warps"), row, strict=True)) | common for row in numbers]


def tile_name(family: str, params: Params, *flags: str) -> str:
    """The `flags` that are not empty come last."""
    words = [f"{short}{params[name]}" for name, short in _SHORT_NAMES.items() if name in params]
    sides = "x".join(str(params[side]) for side in _SIDES)
    return "_".join([family, sides, *words, *filter(None, flags)])


def pipeline_bytes(params: Params, item_bytes: int) -> int:
    step = (params["block_m"] + params["block_n"]) * params["block_k"] * item_bytes
    return params["stages"] * step


def transposing_bytes(params: Params) -> int:
    """After the last step, the output is transposed through the pipeline's memory."""
    return min(params["block_m"] * params["block_n"] * 4, 2**16)


def worth_trying(params: Params) -> Bounds:
    """Leaves out the products on which a tile is hopeless, so that sweeps do not wait for it."""
    block_m, block_n, block_k = (params[side] for side in _SIDES)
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
    for name, (least, most) in (pair for one in every for pair in one.items()):
        known_least, known_most = merged.get(name, (least, most))
        merged[name] = max(least, known_least), min(most, known_most)
    return tuple((name, least, most) for name, (least, most) in merged.items())
