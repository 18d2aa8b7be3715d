"""Making another operation's families of kernels those of one of vLLM's."""

from collections.abc import Callable, Iterable
from importlib import import_module
from types import ModuleType
from typing import Any

from gemmpick.core.errors import InputError
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import VENDOR, Instance
from gemmpick.core.key import Key
from gemmpick.core.legality import Legality
from gemmpick.kernels.backends.plan import Plan, Runner, TorchPlan
from gemmpick.kernels.common.family import Family
from gemmpick.kernels.common.tiles import Params

# Takes the family that is borrowed, and then what a family's `plan` takes.
Planner = Callable[[Family, Params, Key, Any, Gpu], Plan]


def borrowed(
    prefix: str,
    families: Iterable[Family],
    legality_of: Callable[[Instance], Legality | None],
    plan: Planner,
    vllms_runner: Callable[[Key], Runner],
) -> dict[str, Family]:
    """Every name gets the prefix. An instance whose legality is None is left out."""

    def by_vllm(params: Params, call: tuple[Key, Any], gpu: Gpu) -> TorchPlan:
        return TorchPlan(lambda operands: vllms_runner(call[0])(operands))

    def renamed(family: Family) -> Family:
        name = prefix + family.name
        instances = [
            Instance(prefix + each.name, name, each.settings, legality)
            for each in family.instances
            if (legality := legality_of(each))
        ]

        def own_plan(params: Params, call: tuple[Key, Any], gpu: Gpu) -> Plan:
            return plan(family, params, *call, gpu)

        return Family(name, instances, own_plan, family.examples, family.obstacle)

    ours = [renamed(family) for family in families if family.name != VENDOR.family]
    every = Family(VENDOR.family, [VENDOR], by_vllm), *ours
    return {family.name: family for family in every if family.instances}


def of_vllm(name: str) -> ModuleType:
    """One of vLLM's modules, for timing its kernels."""
    try:
        return import_module(f"vllm.{name}")
    except ImportError as error:
        raise InputError(f"timing vLLM's kernels needs vLLM 0.26 ({error})") from None
