"""The families of dense GEMM. A new one is a module here, and an entry in `FAMILIES`."""

from collections.abc import Sequence
from functools import partial
from importlib import import_module

from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import VENDOR, Instance
from gemmpick.kernels.backends.plan import TorchPlan
from gemmpick.kernels.common.call import Call
from gemmpick.kernels.common.family import Family
from gemmpick.kernels.common.tiles import Params
from gemmpick.kernels.dense.families.ordinary_loads import SPLIT_K, SWAPPED, TILED
from gemmpick.kernels.dense.families.tma_loads import PRESHUFFLED, TMA, TMA_SPLIT_K
from gemmpick.kernels.dense.family import WIDE_LOADS, TileGroup, tile_instance
from gemmpick.kernels.dense.operands import vendor_product


def _by_torch(params: Params, call: Call, gpu: Gpu) -> TorchPlan:
    return TorchPlan(partial(vendor_product, fast_accum=call.problem.variant.fast_accum))


def _own(name: str) -> Family:
    return import_module(f"{__name__}.{name}").FAMILY


FAMILIES = {
    family.name: family
    for family in (
        Family(VENDOR.family, [VENDOR], _by_torch),  # with no examples: none of its code is ours
        *(TILED, SWAPPED, SPLIT_K, TMA, TMA_SPLIT_K),
        *map(_own, ("persistent_tma", "repacked", "gemv")),
        PRESHUFFLED,
        *map(_own, ("cublaslt", "single_step", "multi_entry", "simt", "warp_specialised")),
    )
}


def space(more_tiles: Sequence[Params] = ()) -> tuple[Instance, ...]:
    """Every instance, and one of `tiled` for each tile from elsewhere."""
    own = [each for family in FAMILIES.values() for each in family.instances]
    group = TileGroup(more_tiles, WIDE_LOADS)
    return tuple(dict.fromkeys(own + [tile_instance(TILED.name, x, group) for x in more_tiles]))
