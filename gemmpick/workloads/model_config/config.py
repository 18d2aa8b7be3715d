"""Checked access to a config's values."""

import re
from collections.abc import Mapping
from typing import Any

from gemmpick.core.activations import ACTIVATIONS
from gemmpick.core.errors import InputError
from gemmpick.workloads.text import quoted

MAX_LAYERS = 1_000
_MAX_SIZE = 2**24
_LAYER_COUNT = re.compile(r"(n|num|num_hidden|num_decoder|encoder|decoder)_layers?")
_TOP_K = (
    *("num_experts_per_tok", "num_experts_per_token", "experts_per_token", "n_activated_experts"),
    *("top_k_experts", "moe_topk", "moe_top_k", "moe_k"),
)
_ACTIVATION = "mlp_hidden_act", "hidden_activation", "hidden_act", "activation_function"


class UnknownModelError(InputError):
    """A config whose products could only be guessed."""

    def __init__(self, cause: str, other_way: str | None = None) -> None:
        self.cause = cause
        run = f"{other_way}, or run" if other_way else "Run"
        super().__init__(
            f"{cause}. {run} the model inside `with gemmpick.record('shapes.csv'):` and give that "
            "file instead"
        )


class ModelConfig:
    def __init__(self, values: Mapping[str, Any]) -> None:
        self.values = values

    def size(self, *names: str, default: int | None = None, least: int = 1) -> int:
        """The first of `names` that is given. With no default, one must be."""
        name = next((name for name in names if self.values.get(name) is not None), None)
        if name is None:
            if default is None:
                raise UnknownModelError(f"the config gives no {names[0]}")
            return default
        value = self.values[name]
        if type(value) is not int or not least <= value <= _MAX_SIZE:
            raise self.error(name, f"a whole number from {least} to {_MAX_SIZE:,}")
        return value

    def layer_count(self, name: str = "num_hidden_layers") -> int:
        if (count := self.size(name)) > MAX_LAYERS:
            raise InputError(f"{name} is {count:,}, over the limit of {MAX_LAYERS:,} layers")
        return count

    def flag(self, name: str | bool, default: bool = False) -> bool:
        """A setting, or a truth value where the architecture has no such setting."""
        value = name if isinstance(name, bool) else self.values.get(name)
        if value is not None and not isinstance(value, bool):
            raise self.error(str(name), "true or false")
        return default if value is None else value

    def items(self, name: str, kind: type) -> list[Any]:
        values = self.values.get(name) or []
        if not isinstance(values, list) or not all(isinstance(each, kind) for each in values):
            raise self.error(name, f"a list of {'names' if kind is str else 'numbers'}")
        return values

    def layer_items(self, name: str, kind: type) -> list[Any]:
        """A list with at most one item for each layer."""
        if len(values := self.items(name, kind)) > MAX_LAYERS:
            raise InputError(f"{name} lists more than the limit of {MAX_LAYERS:,} layers")
        return values

    def check_layer_counts(self) -> None:
        for name, value in self.values.items():
            if _LAYER_COUNT.fullmatch(str(name)) and type(value) is int and value > 0:
                self.layer_count(name)

    def experts_per_token(self, experts: int) -> int:
        name = next((name for name in _TOP_K if self.values.get(name)), _TOP_K[0])
        if (chosen := self.size(name)) > experts:
            raise self.error(name, f"at most the number of experts, {experts}")
        return chosen

    def activation(self) -> str:
        """Of the experts, by gemmpick's name for it if it has one."""
        if any(value for name, value in self.values.items() if str(name).startswith("swiglu_")):
            return "clamped"
        name = str(next(filter(None, map(self.values.get, _ACTIVATION)), "silu"))
        return ACTIVATIONS.get(name, name)

    def error(self, name: str, expected: str) -> InputError:
        return InputError(f"{name} is {quoted(str(self.values[name]))}, but must be {expected}")
