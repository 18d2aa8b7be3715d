"""cuBLASLt's Hopper kernels, and which of them its heuristic gives torch.

An instance is a tile, a cluster and a variant of one algorithm, never a place in the library's
list of suggestions. So it is the same kernel on every shape, and the library that is loaded is
asked whether it has that kernel each time one is bound.
"""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import VENDOR_FAMILY, Instance
from gemmpick.core.legality import Legality
from gemmpick.kernels.backends import cublaslt_plan
from gemmpick.kernels.backends.cublaslt_plan import CublasLtPlan
from gemmpick.kernels.common.call import Call
from gemmpick.kernels.common.family import Family
from gemmpick.kernels.common.rounding import ceil_div
from gemmpick.kernels.common.tiles import INDEXABLE, Bounds, Params, intersect
from gemmpick.kernels.dense.families.cublaslt_tiles import (
    HORIZONTAL,
    SWAPPED,
    TILES_OF_16_BITS,
    TILES_OF_FP8,
    TILES_WITH_NO_BIAS,
    Tile,
)
from gemmpick.kernels.dense.family import OF_16_BITS, OF_FP8
from gemmpick.kernels.dense.operands import DenseForm

_ALGORITHM = 66
# Blocks along M and N, and the order of tiles that the library pairs with each such cluster.
_CLUSTERS = {
    (1, 1): HORIZONTAL, (2, 1): HORIZONTAL, (1, 2): 0, (4, 1): HORIZONTAL, (1, 4): 0,
    (2, 2): HORIZONTAL, (4, 2): HORIZONTAL, (2, 4): HORIZONTAL,
}  # fmt: skip
_STEP_OF_16_BITS, _STEP_OF_FP8 = 64, 128
# K is split until every SM has a block, and each block keeps at least `least_steps` of it.
_SPLIT = {"split_k": 32, "fill": 1, "least_steps": 4}
_LONGEST_SPLIT_SIDE = 128  # a longer free side would leave too many partial sums to add
_SHARED_BYTES = 200 * 1024  # its pipelines fill an SM, whatever the tile
_TINY_TILE, _SMALL_TILE = 32 * 64, 96 * 128
_ALIGNED: Bounds = {"vector_inputs": (16, 16), "vector_c": (16, 16), "batch": (1, 2**15)}
# Row scales have a single kernel in the library, which torch already runs.
_TENSOR_SCALES: Bounds = {"scale": (1, 1), "bias": (0, 0), "out_bytes": (2, 2)}


def _params(tile: Tile, cluster: tuple[int, int], order: int, step: int) -> Params:
    return {
        "block_m": tile.block_m, "block_n": tile.block_n,
        "cluster_m": cluster[0], "cluster_n": cluster[1],
        "option": tile.variant | order, "block_k": step, "tma": 1,
    }  # fmt: skip


def _name(params: Params) -> str:
    name = "cublaslt_{block_m}x{block_n}x{block_k}_c{cluster_m}x{cluster_n}_o{option}"
    name += "_k{split_k}_f{fill}" if "split_k" in params else ""
    return name.format(**params) + ("_fp8" if params["block_k"] == _STEP_OF_FP8 else "")


def _runnable(params: Params) -> Instance:
    """Legal wherever the kernel is right, however slow it may be there."""
    step = params["block_k"]
    if step == _STEP_OF_FP8:
        kinds, bounds = OF_FP8.kinds, [OF_FP8.variants, _TENSOR_SCALES]
    else:
        takes_bias = _tile_of(params) not in TILES_WITH_NO_BIAS
        kinds, bounds = OF_16_BITS.kinds, [OF_16_BITS.variants, {"bias": (0, int(takes_bias))}]
    if "split_k" in params:  # on some other K, cuBLAS 13.1's split kernels drop the last step
        least_k = 2 * params["least_steps"] * step
        bounds.append({f"k%{step}": (0, 0), "k": (least_k, 2**30), "batch": (1, 1)})
    legality = Legality(kinds, intersect(_ALIGNED, INDEXABLE, *bounds), 90, _SHARED_BYTES)
    return Instance(_name(params), "cublaslt", tuple(params.items()), legality)


def _instance(tile: Tile, cluster: tuple[int, int], step: int, splits: bool = False) -> Instance:
    """Legal only where it is worth timing."""
    params = _params(tile, cluster, _CLUSTERS[cluster], step) | (_SPLIT if splits else {})
    instance = _runnable(params)
    kinds, bounds, *needs = instance.legality
    kinds = tuple(kind for kind in kinds or () if _takes_layout(tile, kind[0]))
    bounds = intersect({name: (least, most) for name, least, most in bounds}, _worth_trying(params))
    return instance._replace(legality=Legality(kinds, bounds, *needs))


def _tile_of(params: Params) -> Tile:
    return Tile(params["block_m"], params["block_n"], params["option"] & ~HORIZONTAL)


@cache
def _named(name: str) -> Instance | None:
    """A program that names a kernel may run it on any size."""
    return _runnable(listed.params) if (listed := _INSTANCES_BY_NAME.get(name)) else None


def _takes_layout(tile: Tile, layout: str) -> bool:
    """Where the free side runs along memory, the library uses only multiples of 32."""
    runs_along_memory = layout[0] == "c" if tile.variant & SWAPPED else layout[1] == "r"
    return tile.free_side % 32 == 0 or not runs_along_memory


def _worth_trying(params: Params) -> Bounds:
    """Leaves out problems that would fill under half of a cluster, or take very many tiles."""
    bounds: Bounds = {}
    for side in "mn":
        block, cluster = params[f"block_{side}"], params[f"cluster_{side}"]
        is_free = (side == "m") == bool(params["option"] & SWAPPED)
        is_narrowest = cluster == 1 and block == (8 if is_free else 64)
        bounds[side] = 1 if is_narrowest else block * cluster // 2 + 1, 2**30
    area = params["block_m"] * params["block_n"]
    if "split_k" in params:
        return bounds | {"outputs": (1, 66 * area)}
    least = 1 if area <= _TINY_TILE else min(params["block_m"], 24) * area // 2
    return bounds | {"outputs": (least, 1200 * area if area < _SMALL_TILE else 2**34)}


def plan(params: Params, call: Call, gpu: Gpu) -> CublasLtPlan:
    splits = _splits(params, call, gpu)
    # The library's first side is our N.
    attributes = {
        "tile_id": f"TILE_{params['block_n']}x{params['block_m']}",
        "stages_id": f"STAGES_{params['block_k']}xAUTO",
        "cluster_shape_id": f"SHAPE_{params['cluster_n']}x{params['cluster_m']}x1",
        "custom_option": params["option"],
        "splitk_num": splits,
        "reduction_scheme": "COMPUTE_TYPE" if splits > 1 else "NONE",
    }
    return CublasLtPlan(call.problem, call[1:], _ALGORITHM, attributes)


def _splits(params: Params, call: Call, gpu: Gpu) -> int:
    if "split_k" not in params:
        return 1
    blocks = 1
    for side, size in (("m", call.problem.m), ("n", call.problem.n)):
        cluster = params[f"cluster_{side}"]
        blocks *= ceil_div(size, params[f"block_{side}"] * cluster) * cluster
    most = ceil_div(call.problem.k, params["block_k"]) // params["least_steps"]
    return max(1, min(params["split_k"], most, max(2, params["fill"] * gpu.sms // blocks)))


def described(configuration: Mapping[str, Any]) -> Instance:
    """A kernel that the heuristic has named, in the parameters that the model knows.

    One of another algorithm, as for unaligned rows, belongs to the vendor's family.
    """
    tile, cluster, step = (
        [int(number) for number in re.findall(r"\d+", str(configuration[name]))]
        for name in ("tile_id", "cluster_shape_id", "stages_id")
    )
    splits = configuration["splitk_num"]
    # With so high a fill, the number of splits is `split_k` itself.
    split = {"split_k": splits, "fill": 2**20, "least_steps": 1} if splits > 1 else {}
    if configuration["id"] == _ALGORITHM and (len(tile), len(cluster), len(step)) == (2, 3, 1):
        own = Tile(tile[1], tile[0], configuration["custom_option"])
        params = _params(own, (cluster[1], cluster[0]), 0, step[0]) | split
        return Instance(_name(params), "cublaslt", tuple(params.items()))
    sides = {"block_m": tile[1], "block_n": tile[0]} if len(tile) == 2 else {}
    params = {"algorithm": configuration["id"] + 1} | sides | split  # 0 stands for unknown
    return Instance(f"torch_a{configuration['id']}", VENDOR_FAMILY, tuple(params.items()))


def drops_last_step(kernel: Instance, k: int) -> bool:
    """cuBLAS 13.1 gives each split K // splits terms, rounded up to whole steps.

    Where that needs no rounding, the remainder of the division is left out of the sum.
    """
    params = kernel.params
    share, remainder = divmod(k, params.get("split_k", 1))
    return kernel.family == FAMILY.name and remainder > 0 and share % params["block_k"] == 0


def _obstacle(form: DenseForm | None) -> str | None:
    if not cublaslt_plan.is_available():
        return "it needs nvmath-python"
    if form and not form.is_bias_aligned:
        return "it needs a bias that starts on 16 bytes"
    if form and not form.are_scales_aligned:
        return "it needs scales that start on 16 bytes"
    return None


_INSTANCES = [
    *(_instance(tile, each, _STEP_OF_16_BITS) for tile in TILES_OF_16_BITS for each in _CLUSTERS),
    *(
        _instance(tile, cluster, _STEP_OF_16_BITS, splits=True)
        for tile in TILES_OF_16_BITS
        for cluster in ((1, 1), (2, 1), (1, 2))
        if tile.free_side <= _LONGEST_SPLIT_SIDE
    ),
    *(_instance(tile, each, _STEP_OF_FP8) for tile in TILES_OF_FP8 for each in _CLUSTERS),
]
_INSTANCES_BY_NAME = {instance.name: instance for instance in _INSTANCES}
_EXAMPLE = _params(Tile(144, 128, SWAPPED), (2, 1), HORIZONTAL, _STEP_OF_16_BITS)
FAMILY = Family("cublaslt", _INSTANCES, plan, [_EXAMPLE, _EXAMPLE | _SPLIT], _obstacle, _named)
