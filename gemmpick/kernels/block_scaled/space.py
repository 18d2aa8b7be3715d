"""The kernels of block-scaled GEMM. They are few, so that a problem is timed quickly."""

from collections.abc import Sequence
from typing import Any

from gemmpick.core.dtypes import HALF_DTYPES
from gemmpick.core.instance import Instance
from gemmpick.core.key import Key
from gemmpick.core.legality import UNBOUNDED, Legality
from gemmpick.kernels.block_scaled.device.gemm import block_plan
from gemmpick.kernels.block_scaled.operation import OPERATION
from gemmpick.kernels.block_scaled.problem import BLOCK, NAME, OUT_DTYPES, as_dense, key_of
from gemmpick.kernels.block_scaled.trial import BlockTrial
from gemmpick.kernels.block_scaled.vendor import torch_product
from gemmpick.kernels.common import tiles as shared
from gemmpick.kernels.common.family import families_of, vendor_family
from gemmpick.kernels.common.split import TILE_EXAMPLES
from gemmpick.kernels.common.tiles import Params, tiles
from gemmpick.kernels.grouped.tiles import SPECIALISED_STAGING_BYTES
from gemmpick.kernels.space import KernelSpace

_QUANTITIES = {"m": "m", "n": "n", "k": "k", "outputs": "m*n"}  # dense GEMM's names, and a key's
_MOST_SWAPPED = 4  # tiles of rows
_LARGE_FLOPS, _MANY_ROWS, _LARGE_TILE = 1e11, 512, 64 * 128
_EXAMPLES = key_of(7, 1040, 7168, "bfloat16"), key_of(4096, 4096, 656, "float16")


def bounds_of_key(bounds: Sequence[tuple[str, int, int]]) -> tuple[tuple[str, int, int], ...]:
    """From those of a dense problem. The others hold for every key."""
    return tuple((_QUANTITIES[x[0]], *x[1:]) for x in bounds if x[0] in _QUANTITIES)


def _instance(family: str, params: Params) -> Instance:
    block_m, rows = params["block_m"], (1, UNBOUNDED)
    if params.get("swap"):
        rows = 1 if block_m == 16 else block_m // 2 + 1, _MOST_SWAPPED * block_m
    elif block_m > 64 or "split_k" in params:
        rows = block_m // 2 + 1, UNBOUNDED
    bounds = shared.intersect(shared.INDEXABLE, shared.worth_trying(params), {"m": rows})
    tile_bytes = max(shared.pipeline_bytes(params, 1), shared.transposing_bytes(params))
    scale_bytes = 8 * block_m * params["stages"] * params["block_k"] // BLOCK
    is_gluon = "persistent" in params
    legality = Legality(
        OPERATION.kinds(*({"out_dtype": x} for x in (HALF_DTYPES if is_gluon else OUT_DTYPES))),
        bounds_of_key(bounds),
        90 if params.get("tma") else 89,
        tile_bytes
        + shared.BARRIER_BYTES
        + (SPECIALISED_STAGING_BYTES if is_gluon else scale_bytes),
    )
    name = shared.tile_name(family, params, "swap" * params.get("swap", 0))
    return Instance(name, family, tuple(params.items()), legality)


# With a scale to apply after every 128 of K, a block of threads waits on its own products. So most
# of these leave room for two or more blocks on an SM.
_TILES = {
    "tiled": tiles("64x32x128/6/4 64x64x128/4/4"),
    "swapped": tiles("16x64x128/8/4 16x64x256/3/4 16x64x256/5/4", swap=1),
    "tma": tiles("16x64x256/3/4 32x64x256/3/4", tma=1, swap=1)
    + tiles("64x64x128/4/4 64x128x128/3/4 64x128x128/4/4", tma=1),
    "split_k": tiles("16x64x256/5/4", split_k=64, fill=1, swap=1)
    + tiles("16x64x128/8/4", split_k=64, fill=2, swap=1)
    + tiles("16x64x128/5/4 32x64x128/4/4", split_k=16, fill=4, swap=1)
    + tiles("64x64x128/6/4", split_k=64, fill=2),
    "tma_split_k": tiles("16x64x256/3/4 32x64x256/3/4", tma=1, split_k=64, fill=3, swap=1)
    + tiles("64x64x128/4/4", tma=1, split_k=64, fill=3)
    + tiles("64x128x128/4/4", tma=1, split_k=64, fill=2)
    + tiles("64x128x256/4/4", tma=1, split_k=64, fill=1),
    "warp_specialised": tiles("128x256x128/4/8 128x128x128/6/8", tma=1, persistent=1),
}


class LargeTilesOnLargeProblems(KernelSpace):
    def least_tile_area(self, problem: Key) -> int:
        dense = as_dense(problem)
        return _LARGE_TILE if dense.flops >= _LARGE_FLOPS and dense.m >= _MANY_ROWS else 0


def _by_torch(operands: Sequence[Any]) -> None:
    torch_product(*operands)


_FAMILIES = vendor_family(lambda key: _by_torch) | families_of(
    (_instance(f"{NAME}_{name}", params) for name, every in _TILES.items() for params in every),
    block_plan,
    TILE_EXAMPLES,
    gluon_examples=tiles("128x256x128/4/8", persistent=1),
)
SPACE = LargeTilesOnLargeProblems(_FAMILIES, BlockTrial, _EXAMPLES)
