"""The families of dense GEMM. A new one is a module here, and its name in `FAMILIES`."""

from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module

from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import Instance
from gemmpick.kernels.backends.binary import Binary
from gemmpick.kernels.common.call import Call
from gemmpick.kernels.dense.family import Family, Params
from gemmpick.kernels.dense.retired import RETIRED
from gemmpick.kernels.digest import code_digest

FAMILIES: dict[str, Family] = {
    name: import_module(f"{__name__}.{name}").FAMILY
    for name in (
        "vendor",
        "tiled",
        "swapped",
        "split_k",
        "tma",
        "tma_split_k",
        "persistent_tma",
        "repacked",
        "gemv",
        "preshuffled",
        "cublaslt",
        "single_step",
        "multi_entry",
        "simt",
        "warp_specialised",
    )
}


def space(more_tiles: Sequence[Params] = ()) -> tuple[Instance, ...]:
    """Every instance, and those of tiles from elsewhere in each family that takes any tile."""
    adopters = [family.adopt for family in FAMILIES.values() if family.adopt]
    adopted = [instance for adopt in adopters for instance in adopt(more_tiles)]
    own = [x for x in named().values() if x.name not in RETIRED]
    return tuple(dict.fromkeys(own + adopted))


@cache
def named() -> dict[str, Instance]:
    """Every instance that a program may name, the retired ones too."""
    return {each.name: each for family in FAMILIES.values() for each in family.instances}


def is_available(instance: Instance) -> bool:
    """False where the package that its family calls is not installed."""
    return instance.family not in FAMILIES or FAMILIES[instance.family].is_available()


def family_digests() -> dict[str, str]:
    return {name: digest_of(_code_of(family)) for name, family in FAMILIES.items()}


def _code_of(family: Family) -> Callable[..., object] | None:
    try:
        return family.planner() if family.planner else family.plan
    except (ImportError, AttributeError):  # this Triton cannot import it, and the others still run
        return None


def digest_of(plan: Callable[..., object] | None) -> str:
    return code_digest(plan, Call, Call.of) if plan else code_digest()


def binaries(instance: Instance, call: Call, gpu: Gpu) -> list[Binary]:
    return FAMILIES[instance.family].plan(instance.params, call, gpu).binaries(gpu)
