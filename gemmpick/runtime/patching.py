"""Sending a model's linear layers, or every call of `F.linear`, through gemmpick."""

import warnings
from collections.abc import Callable
from types import MethodType, ModuleType

from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling

from gemmpick.runtime.choice import log
from gemmpick.runtime.functions import linear
from gemmpick.runtime.products import torch_linear


class _Linear(nn.Linear):
    # A method named `forward`, so that a patched layer can still be pickled.
    def forward(self, input: Tensor) -> Tensor:
        # In Python 3.11, `Module.__getattr__` outlasts our dispatch: go around it where safe.
        if not is_dynamo_compiling() and type(self) is nn.Linear:
            own, shadows = self._parameters, self.__dict__
            registered = "weight" in own and "bias" in own
            if registered and "weight" not in shadows and "bias" not in shadows:
                return linear(input, own["weight"], own["bias"])  # type: ignore[arg-type]
        return linear(input, self.weight, self.bias)


class _Conv1D(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight.t(), self.bias)


def _functional_linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return linear(input, weight, bias)


def patch(module: nn.Module | ModuleType) -> int:
    """Make a model's `nn.Linear` and `Conv1D` layers use gemmpick, and return how many changed.

    Given `torch.nn.functional`, send every call of its `linear` through gemmpick instead.
    """
    if module is nn.functional:
        changed = nn.functional.linear is not _functional_linear
        vars(nn.functional)["linear"] = _functional_linear
        return int(changed)
    count = 0
    for layer in _layers(module):
        if _forward(layer) is type(layer).forward and (forward := _replacement(layer)):
            layer.forward = MethodType(forward, layer)
            count += 1
    log.info("patched %d layers of %s", count, type(module).__name__)
    if not count:
        warnings.warn(
            f"gemmpick.patch changed no layer of {type(module).__name__}: it has no nn.Linear or "
            "Conv1D that still has its own forward. For layers that call F.linear, use "
            "gemmpick.patch(torch.nn.functional)",
            stacklevel=2,
        )
    return count


def unpatch(module: nn.Module | ModuleType) -> int:
    """Undo `patch`, and return how many layers changed."""
    if module is nn.functional:
        changed = nn.functional.linear is _functional_linear
        if changed:
            vars(nn.functional)["linear"] = torch_linear
        return int(changed)
    ours = _Linear.forward, _Conv1D.forward
    patched = [layer for layer in _layers(module) if _forward(layer) in ours]
    for layer in patched:
        del layer.forward
    return len(patched)


def is_conv1d(layer: nn.Module) -> bool:
    """GPT-2's linear layer, whose weight is K by N. Known by name, so as not to import it."""
    forward = type(layer).forward
    named = getattr(forward, "__qualname__", None) == "Conv1D.forward"
    return named and forward.__module__.startswith("transformers.")


def _forward(layer: nn.Module) -> object:
    return getattr(layer.forward, "__func__", None)


def _replacement(layer: nn.Module) -> Callable[..., Tensor] | None:
    if type(layer).forward is nn.Linear.forward:
        return _Linear.forward
    return _Conv1D.forward if is_conv1d(layer) else None


def _layers(module: object) -> list[nn.Module]:
    if not isinstance(module, nn.Module):
        raise TypeError(f"expected an nn.Module or torch.nn.functional, not {module!r}")
    return list(module.modules())
