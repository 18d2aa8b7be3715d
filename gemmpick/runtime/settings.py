"""What the user has asked of the runtime, through `configure` or the environment."""

import os
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import count
from typing import Any

from gemmpick.core.errors import InputError
from gemmpick.core.instance import VENDOR, Instance
from gemmpick.core.key import Key
from gemmpick.core.problem import Problem, default_variant
from gemmpick.kernels import DENSE, OPERATIONS, operation_in, operation_named
from gemmpick.runtime import hook
from gemmpick.runtime.hook.product import FUNCTION
from gemmpick.runtime.notices import flag
from gemmpick.runtime.overrides import Overrides, Values
from gemmpick.selector import Selector, load
from gemmpick.selector.file import require_dense

named_by: dict[int, Instance] = {}
_callers: dict[Instance, int] = {}
_numbers = count(FUNCTION + 1)


@dataclass(frozen=True)
class Settings:
    enabled: bool = True
    selectors: Mapping[str, Selector] = field(default_factory=dict)  # by operation
    pins: Mapping[Any, Instance] = field(default_factory=dict)  # by `Problem` or `Key`
    time_picks: bool = False
    batch_invariant: bool = False
    in_engine: bool = False  # whether this is a worker of a serving engine. Its plugin sets it.


def configure(
    *,
    enabled: bool | None = None,
    selector: Selector | str | os.PathLike[str] | None = None,
    pins: Mapping[Any, Instance | str] | None = None,
    time_picks: bool | None = None,
    batch_invariant: bool | None = None,
) -> AbstractContextManager[object]:
    """Change settings for every thread. As a `with` statement, until the block ends.

    enabled: False sends every call to torch.
    selector: a selector or its file, in place of the shipped one of its operation.
    pins: the instance to run for each of these problems, which may be keys from `coverage`.
    time_picks: time the first three picks once for each problem, and keep the fastest.
    batch_invariant: give a row the same bits whatever M is. By default they may differ.
    """
    if not isinstance(selector, Selector | None):
        selector = load(selector)
    changes: dict[str, Any] = {
        "enabled": enabled,
        "pins": pins and {problem_of(key): instance_of(pin) for key, pin in pins.items()},
        "time_picks": time_picks,
        "batch_invariant": batch_invariant,
    }
    if selector:
        changes[_operation_of(selector)] = selector
    return overrides.add({name: x for name, x in changes.items() if x is not None})


def _adopt(changes: Values) -> None:
    """`changes` names each setting by its field, and each selector by its operation."""
    global current
    selectors = {name: x for name, x in changes.items() if isinstance(x, Selector)}
    fields = {name: x for name, x in changes.items() if name not in selectors}
    current = replace(_initial, selectors={**_initial.selectors, **selectors}, **fields)
    hook.switch(paused=not current.enabled, batch_invariant=current.batch_invariant)
    hook.collect_counts(forget=True)


def _operation_of(selector: Selector) -> str:
    if (operation := operation_in(selector.file)) is None:
        require_dense(selector.file)
    return operation or DENSE


def problem_of(given: object) -> Any:
    """With the defaults of `pick`: fp8 has row scales and a bfloat16 output."""
    if isinstance(given, Key):
        named = given.as_dict()
        return operation_named(str(named.pop("operation", None))).problem(**named)
    if not isinstance(given, tuple | list) or not 3 <= len(given) <= len(Problem._fields):
        raise TypeError(f"expected a gemmpick.Problem or (m, n, k), not {given!r}")
    problem = Problem.checked(*given)
    variant, default = problem.variant, default_variant(problem.dtype)
    if variant.scale == "none":
        variant = variant._replace(scale=default.scale)
    variant = variant._replace(out_dtype=variant.out_dtype or default.out_dtype)
    return Problem.checked(*problem._replace(variant=variant))


def instance_of(given: Instance | str) -> Instance:
    instance = _instance_named(str(given)) or given
    if not isinstance(instance, Instance):
        raise InputError(f"unknown instance {given!r}: gemmpick.candidates(a, b) lists them")
    return VENDOR if instance.family == VENDOR.family else instance


@lru_cache(4096)
def _instance_named(name: str) -> Instance | None:
    found = (operation_named(each).space.instance_named(name) for each in OPERATIONS)
    return next(filter(None, found), None)


def caller_naming(instance: Instance) -> int:
    """The hook's number for a call that names this instance."""
    if instance not in _callers:
        caller = next(_numbers)
        named_by[caller], _callers[instance] = instance, caller
    return _callers[instance]


def _from_environment() -> Settings:
    if flag("GEMMPICK_DISABLE"):
        return Settings(enabled=False)
    path = os.environ.get("GEMMPICK_SELECTOR")
    return Settings(
        selectors={_operation_of(each): each for each in ([load(path)] if path else [])},
        time_picks=flag("GEMMPICK_TIME_PICKS"),
        batch_invariant=flag("GEMMPICK_BATCH_INVARIANT"),
    )


current = _initial = _from_environment()
overrides = Overrides(_adopt)
_adopt({})
