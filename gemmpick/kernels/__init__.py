"""The kernel space. A new family is one module in `families`, and its name in `FAMILIES`."""

from collections.abc import Sequence
from functools import cache
from importlib import import_module

from gemmpick.kernels.binary import Binary
from gemmpick.kernels.digest import code_digest
from gemmpick.kernels.family import Family, Params
from gemmpick.kernels.plan import Call
from gemmpick.kernels.retired import RETIRED
from gemmpick.problem import Gpu, Instance

FAMILIES: dict[str, Family] = {
    name: import_module(f"{__name__}.families.{name}").FAMILY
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
    )
}


def space(more_tiles: Sequence[Params] = ()) -> tuple[Instance, ...]:
    """Every instance, and those of tiles from elsewhere in each family that takes any tile."""
    adopters = [family.adopt for family in FAMILIES.values() if family.adopt]
    adopted = [instance for adopt in adopters for instance in adopt(more_tiles)]
    own = [instance for instance in named().values() if instance.name not in RETIRED]
    return tuple(dict.fromkeys(own + adopted))


@cache
def named() -> dict[str, Instance]:
    """Every instance that a program may name, the retired ones too."""
    return {each.name: each for family in FAMILIES.values() for each in family.instances}


def is_available(instance: Instance) -> bool:
    """False where the package that its family calls is not installed."""
    return instance.family not in FAMILIES or FAMILIES[instance.family].is_available()


def family_digests() -> dict[str, str]:
    return {name: code_digest(family.plan or family.bind) for name, family in FAMILIES.items()}


def binaries(instance: Instance, call: Call, gpu: Gpu) -> list[Binary]:
    planner = FAMILIES[instance.family].plan
    launches = planner(instance.params, call, gpu).launches if planner else ()
    return [Binary.of(launch, gpu.capability) for launch in launches]
