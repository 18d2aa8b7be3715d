"""Hopper kernels of cuBLASLt that its own heuristic seldom puts first.

An instance is a tile, a cluster and a variant of one algorithm, never a place in the library's
list of suggestions. So it is the same kernel on every shape, and the library that is loaded is
asked whether it has that kernel each time one is bound.
"""

from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import Instance
from gemmpick.core.legality import Legality
from gemmpick.kernels.backends import cublaslt_plan
from gemmpick.kernels.backends.cublaslt_plan import CublasLtPlan
from gemmpick.kernels.common.call import Call
from gemmpick.kernels.common.family import Family
from gemmpick.kernels.common.tiles import Params, intersect
from gemmpick.kernels.dense.family import OF_16_BITS
from gemmpick.kernels.dense.operands import DenseForm

# block_m x block_n / cluster_m x cluster_n / the library's "custom option". None splits K:
# cuBLAS 13.1's split kernels gave wrong sums for 512x520x5249 in layout cr.
_KERNELS = """
    8x64/1x4/1 32x64/1x2/1 40x128/1x2/1 64x32/1x2/0 64x64/1x1/3 64x80/1x4/0 64x96/4x1/2
    64x128/1x1/3 64x160/2x1/2 96x64/1x4/1 96x64/2x1/3 96x128/1x2/1 112x128/2x1/3 112x192/1x2/1
    112x192/2x1/3 128x64/2x1/3 128x80/2x4/2 128x96/1x4/0 128x128/2x1/3 128x128/4x2/3
    128x144/4x2/6 128x192/1x2/5 128x256/2x1/7 144x128/2x1/3 160x128/1x2/1 224x128/2x1/7
"""
_KERNELS_WITH_NO_BIAS = "128x144/2x1/2 128x176/2x1/2 256x160/1x2/4"
_ALGORITHM = 66
_SHARED_BYTES = 200 * 1024  # its pipelines fill an SM, whatever the tile
_SMALL_TILE = 96 * 128
_EXAMPLE = {"block_m": 144, "block_n": 128, "cluster_m": 2, "cluster_n": 1, "option": 3}


def _instance(row: str, takes_bias: bool) -> Instance:
    names = "block_m", "block_n", "cluster_m", "cluster_n", "option"
    params = dict(zip(names, map(int, row.replace("x", "/").split("/")), strict=True))
    block_m, block_n, cluster_m, cluster_n, option = params.values()
    area = block_m * block_n
    bounds = {
        "vector_inputs": (16, 16),
        "vector_c": (16, 16),
        "batch": (1, 2**15),
        "bias": (0, int(takes_bias)),
        # Elsewhere the tile is hopeless.
        "m": (1, 16) if block_m < 16 else (block_m // 2 + 1, 2**30),
        "n": (block_n // 2 + 1, 2**30),
        "k": (1, 2**30),
        "outputs": (min(block_m, 24) * area // 2, 600 * area if area < _SMALL_TILE else 2**34),
    }
    legality = Legality(OF_16_BITS.kinds, intersect(OF_16_BITS.variants, bounds), 90, _SHARED_BYTES)
    name = f"cublaslt_{block_m}x{block_n}x64_c{cluster_m}x{cluster_n}_o{option}"
    return Instance(name, "cublaslt", (*params.items(), ("block_k", 64), ("tma", 1)), legality)


def plan(params: Params, call: Call, gpu: Gpu) -> CublasLtPlan:
    # The library's first side is our N.
    attributes = {
        "tile_id": f"TILE_{params['block_n']}x{params['block_m']}",
        "stages_id": "STAGES_64xAUTO",
        "cluster_shape_id": f"SHAPE_{params['cluster_n']}x{params['cluster_m']}x1",
        "custom_option": params["option"],
        "splitk_num": 1,
        "reduction_scheme": "NONE",
    }
    return CublasLtPlan(call.problem, call[1:], _ALGORITHM, attributes)


def _obstacle(form: DenseForm | None) -> str | None:
    if not cublaslt_plan.is_available():
        return "it needs nvmath-python"
    is_shifted = form and not form.is_bias_aligned
    return "it needs a bias that starts on 16 bytes" if is_shifted else None


_INSTANCES = [_instance(row, takes_bias=True) for row in _KERNELS.split()]
_INSTANCES += [_instance(row, takes_bias=False) for row in _KERNELS_WITH_NO_BIAS.split()]
FAMILY = Family("cublaslt", _INSTANCES, plan, [_EXAMPLE], _obstacle)
