"""The families of dense GEMM. A new one is a module here, and its name in `FAMILIES`."""

from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module

from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import Instance
from gemmpick.kernels.binary import Binary
from gemmpick.kernels.dense.call import Call
from gemmpick.kernels.dense.family import Family, Params
from gemmpick.kernels.dense.retired import RETIRED
from gemmpick.kernels.digest import code_digest

# These have no timings yet. They run when named, and are neither collected nor picked.
# `benchmarks/kernel_round.py` judges them; a family that wins moves to the list below.
UNTIMED = (
    "multi_entry",
    "simt",
    "single_step",
    "cluster_split_k",
    "shared_split_k",
    "last_wave",
    "uneven",
    "warp_specialised",
)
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
        *UNTIMED,
    )
}


def space(more_tiles: Sequence[Params] = ()) -> tuple[Instance, ...]:
    """Every instance, and those of tiles from elsewhere in each family that takes any tile."""
    adopters = [family.adopt for family in FAMILIES.values() if family.adopt]
    adopted = [instance for adopt in adopters for instance in adopt(more_tiles)]
    own = [x for x in named().values() if x.name not in RETIRED and x.family not in UNTIMED]
    return tuple(dict.fromkeys(own + adopted))


def untimed() -> tuple[Instance, ...]:
    return tuple(instance for name in UNTIMED for instance in FAMILIES[name].instances)


@cache
def named() -> dict[str, Instance]:
    """Every instance that a program may name, the retired and untimed ones too."""
    return {each.name: each for family in FAMILIES.values() for each in family.instances}


def is_available(instance: Instance) -> bool:
    """False where the package that its family calls is not installed."""
    return instance.family not in FAMILIES or FAMILIES[instance.family].is_available()


def family_digests() -> dict[str, str]:
    """They name users' folders of timings, so an untimed family has none."""
    return {
        name: digest_of(family.planner() if family.planner else family.plan or family.bind)
        for name, family in FAMILIES.items()
        if name not in UNTIMED
    }


def digest_of(plan: Callable[..., object] | None) -> str:
    return code_digest(plan, Call, Call.of) if plan else code_digest()


def binaries(instance: Instance, call: Call, gpu: Gpu) -> list[Binary]:
    planner = FAMILIES[instance.family].plan
    launches = planner(instance.params, call, gpu).launches if planner else ()
    return [Binary.of(launch, gpu.capability) for launch in launches]
