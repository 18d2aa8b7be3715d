"""Noticing that a kernel's grid or heuristics have changed since its configs were timed."""

import inspect
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from triton import Config
from triton.runtime.autotuner import Heuristics
from triton.runtime.jit import KernelInterface

from gemmpick.autotuning.call import KernelCall
from gemmpick.autotuning.identity import digest_of, label_of, plain_value, source_digest, tensors_in


class Fingerprint(NamedTuple):
    """Digests of how one call launched each config."""

    arguments: str  # the values and tensors' shapes of those that are not constexpr
    launches: dict[str, str]  # by the config's name: its grid, constants and heuristics' values
    code: str  # of the grid function and the heuristics

    @classmethod
    def from_json(cls, data: Any) -> "Fingerprint | None":
        """Raises TypeError or ValueError on what is neither null nor a fingerprint."""
        if data is None:
            return None
        arguments, launches, code = data
        return cls(arguments, dict(launches), code)

    def has_changed_since(self, earlier: "Fingerprint | None") -> bool:
        if earlier is None:  # release 0.1 stored none
            return False
        # Arguments outside the key may rightly change the grid, so then only the code can tell.
        if self.arguments != earlier.arguments:
            return self.code != earlier.code
        return any(earlier.launches.get(name, own) != own for name, own in self.launches.items())


def fingerprint_of(call: KernelCall, configs: Mapping[str, Config]) -> Fingerprint:
    """Compiles and launches nothing."""
    parameters = inspect.signature(call.tuner.base_fn).parameters
    defaults = {name: each.default for name, each in parameters.items()}
    variables = {
        name: value
        for name, value in call.named().items()
        if "constexpr" not in str(parameters[name].annotation)
    }

    def launch_digest(config: Config) -> str:
        try:
            given = defaults | call.final_arguments(config)
            if callable(given["grid"]):
                given["grid"] = given["grid"](given)
        except Exception as error:  # a launch with this config raises it again
            return type(error).__name__
        return _values_digest(given)

    launches = {name: launch_digest(config) for name, config in configs.items()}
    return Fingerprint(_values_digest(variables), launches, digest_of(_bytecode(call)))


def _values_digest(named: Mapping[str, Any]) -> str:
    return digest_of(f"{name}={_described(named[name])}" for name in sorted(named))


def _described(value: Any) -> object:
    if isinstance(value, KernelInterface):  # such as an activation that the kernel calls
        return source_digest(value)
    return [getattr(tensor, "shape", None) for _, tensor in tensors_in(value)] or label_of(value)


def _bytecode(call: KernelCall) -> Iterator[str]:
    """Not the source, because a lambda's cannot be told from the rest of its line."""
    functions, kernel = [call.kwargs.get("grid")], call.tuner.fn
    while isinstance(kernel, Heuristics):
        functions += kernel.values.values()
        kernel = kernel.fn
    for function in filter(inspect.isfunction, functions):
        code = function.__code__
        yield repr((code.co_code, code.co_names, list(map(plain_value, code.co_consts))))
