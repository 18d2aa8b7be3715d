"""What a family of kernels provides, in any operation."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import VENDOR, Instance
from gemmpick.kernels.backends.plan import INTERPRETED, Plan, Runner, TorchPlan
from gemmpick.kernels.common.tiles import Params


class Family(NamedTuple):
    name: str
    instances: Sequence[Instance]  # those that are measured and picked
    plan: Callable[[Params, Any, Gpu], Plan]  # takes what its space's `call` gives
    # The digest follows their plans. They take every path through `plan`, and never change.
    examples: Sequence[Params] = ()
    # Why it cannot run here, or on operands of this form.
    obstacle: Callable[[Any], str | None] = lambda form: None
    # The instance whose parameters a name spells, although it is not listed.
    spelt: Callable[[str], Instance | None] = lambda name: None


def families_of(
    instances: Iterable[Instance],
    plan: Callable[[Params, Any, Gpu], Plan],
    examples: Sequence[Params],
    gluon_examples: Sequence[Params] = (),
) -> dict[str, Family]:
    """The families of an operation that plans all its Triton kernels with one function."""
    by_family: dict[str, list[Instance]] = {}
    for instance in instances:
        by_family.setdefault(instance.family, []).append(instance)
    return {
        name: Family(name, listed, plan, gluon_examples, gluon_obstacle)
        if name.endswith("warp_specialised")
        else Family(name, listed, plan, examples)
        for name, listed in by_family.items()
    }


def vendor_family(runner_for: Callable[[Any], Runner]) -> dict[str, Family]:
    """`runner_for` takes a problem, and gives our function that calls torch's kernels for it."""

    def plan(params: Params, call: tuple[Any, Any], gpu: Gpu) -> TorchPlan:
        return TorchPlan(runner_for(call[0]))

    return {VENDOR.family: Family(VENDOR.family, [VENDOR], plan, [{}])}


def gluon_obstacle(form: object) -> str | None:
    return "Gluon needs a card" if INTERPRETED else None
