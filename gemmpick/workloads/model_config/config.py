"""Checked access to a config's values."""

from collections.abc import Mapping
from typing import Any

from gemmpick.core.errors import InputError
from gemmpick.workloads.text import quoted

MAX_LAYERS = 1_000
_MAX_SIZE = 2**24


class UnknownModelError(InputError):
    """A config whose products could only be guessed."""

    def __init__(self, cause: str) -> None:
        super().__init__(
            f"{cause}. Run the model inside `with gemmpick.record('shapes.csv'):` and give that "
            "file instead"
        )


class ModelConfig:
    """A model's settings, and the number of GPUs that each of its layers is split over."""

    def __init__(self, values: Mapping[str, Any], tensor_parallel: int) -> None:
        self.values, self.tensor_parallel = values, tensor_parallel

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

    def per_gpu(self, size: int, what: str) -> int:
        """One GPU's part of a size that tensor parallelism splits."""
        if size % self.tensor_parallel:
            raise InputError(f"{size:,} {what} cannot be split over {self.tensor_parallel} GPUs")
        return size // self.tensor_parallel

    def error(self, name: str, expected: str) -> InputError:
        return InputError(f"{name} is {quoted(str(self.values[name]))}, but must be {expected}")
