"""Where `enable` enters transformers, and whether this version of it is as we expect there."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import wraps
from types import ModuleType
from typing import Any

from gemmpick.integrations import patching
from gemmpick.integrations.transformers import experts, linears
from gemmpick.runtime.notices import warn_once


def enter(function: Callable[[Any], bool], module: ModuleType) -> None:
    """`function` is one of those below. Each returns whether the module is as expected."""
    with suppress(AttributeError, KeyError, TypeError, ValueError):  # a name is gone, or differs
        if function(module):
            return
    found = f"enable() leaves some layers to transformers, as {module.__name__} is not as expected"
    warn_once(f"{found}. Products that run on torch are still covered", "transformers' seams")


def enter_experts(moe: Any) -> bool:
    return _enter_registry(moe.ALL_EXPERTS_FUNCTIONS)


def enter_fp8(fp8: Any) -> bool:
    registry = getattr(fp8, "ALL_FP8_EXPERTS_FUNCTIONS", None)  # which older versions lack
    return all((_enter_linear(fp8.FP8Linear), registry is None or _enter_registry(registry)))


def enter_generation(utils: Any) -> bool:
    """To decode, `generate` in transformers 5.17 puts "batched_mm" in place of the default."""
    if original := getattr(utils.GenerationMixin, "_optimize_model_for_decode", None):

        @contextmanager
        @wraps(original)
        def optimise(model: Any, *given: Any, **keywords: Any) -> Iterator[Any]:
            with experts.keeping_defaults(model), original(model, *given, **keywords) as value:
                yield value

        utils.GenerationMixin._optimize_model_for_decode = optimise
    return True


def _enter_registry(registry: Any) -> bool:
    is_known = _parameters(type(registry).get_interface) == (
        "self",
        "experts_implementation",
        "default",
    ) and _parameters(registry[experts.default_of(registry)]) == ("self", *experts.INPUTS)
    if is_known:
        experts.wrap_registry(registry, follows_switch=True)
    return is_known


def _enter_linear(kind: Any) -> bool:
    is_known = (
        linears.is_fp8_linear(kind.forward)
        and _parameters(kind.forward) == ("self", "input")
        and {"block_size", "activation_scheme"}.issubset(_parameters(kind.__init__))
    )
    if is_known:
        patching.switch_fp8_class(kind)
    return is_known


def _parameters(function: Callable[..., Any]) -> tuple[str, ...]:
    return tuple(inspect.signature(function).parameters)
