"""Offering the products of a model's linear layers, or of every call of `F.linear`, to the hook.

A patched layer holds only a mark, which its class's `forward` reads. A method stored on the layer
would keep it alive, follow it into copies, and hide a later change of class.
"""

import inspect
import sys
import warnings
from collections import Counter
from collections.abc import Callable
from functools import partial, wraps
from types import MethodType, ModuleType
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling

from gemmpick.integrations.transformers import experts, linears, skipping
from gemmpick.runtime import hook, ops
from gemmpick.runtime.hook.product import SWITCH
from gemmpick.runtime.notices import log

_MARK = "_gemmpick"
_LEAST_SHARE = 0.5  # of a model's matrix weights, below which `patch` warns
_NOT_MATRICES = nn.Embedding, nn.EmbeddingBag, nn.modules.conv._ConvNd
# These multiply by their layers' weights themselves, always or in their fast path.
_BYPASSING = nn.MultiheadAttention, nn.TransformerEncoderLayer

_torchs_forward = nn.Linear.forward
_patched_shapes: Counter[tuple[int, ...]] = Counter()
_compiled_shapes: set[tuple[int, ...]] = set()
# Classes that were patched after something was compiled. A graph may hold their old `forward`.
_compiled_classes: set[type] = set()
_fp8_follows_switch = False


@wraps(_torchs_forward)  # whose source TorchScript then compiles
def _linear_forward(self: nn.Linear, input: Tensor) -> Tensor:
    if is_dynamo_compiling():
        if self._gemmpick:
            _take_compiled(self.in_features, self.out_features)
    elif _MARK in (held := self.__dict__):
        # `Module.__getattr__` takes longer than the hook, so go around it where that is safe.
        own = held["_parameters"]
        is_registered = type(self) is nn.Linear and "weight" in own and "bias" in own
        if is_registered and "weight" not in held and "bias" not in held:
            return hook.call_as(SWITCH, F.linear, input, own["weight"], own["bias"])
        return hook.call_as(SWITCH, F.linear, input, self.weight, self.bias)
    return F.linear(input, self.weight, self.bias)


def _wrapped(original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def forward(self: Any, *arguments: Any, **keywords: Any) -> Any:
        if self._gemmpick:
            if not is_dynamo_compiling():
                call = partial(original, **keywords) if keywords else original
                return hook.call_as(SWITCH, call, self, *arguments)
            _take_compiled(*self.weight.shape)
        return original(self, *arguments, **keywords)

    return forward


def _wrapped_fp8(original: Callable[..., Any]) -> Callable[..., Any]:
    dequantised = _wrapped(original)

    @wraps(original)
    def forward(self: Any, input: Tensor) -> Tensor:
        is_offered = self._gemmpick or (_fp8_follows_switch and skipping.is_enabled())
        if is_offered and self.weight.element_size() == 1:
            result = linears.fp8_output(self, input, self._gemmpick)
            return original(self, input) if result is None else result
        return dequantised(self, input)

    return forward


@ops.constant_in_graphs
def _take_compiled(*shape: int) -> bool:
    """Runs as torch.compile traces a layer. Its graph's products are known only by their shape."""
    _compiled_shapes.add(tuple(sorted(shape)))
    if hook.is_ready():
        hook.module().take_compiled(*shape, True)
    return True


def patch(module: nn.Module | ModuleType) -> int:
    """Make a model's linear layers and experts use gemmpick. Returns how many changed.

    Given `torch.nn.functional`, pick for every unbatched product of the process instead.
    """
    hook.is_ready()
    if module is F:
        return _switch_linears(True)
    count = sum(experts.patch(layer) or _patch_layer(layer) for layer in _layers(module))
    log.info("patched %d layers of %s", count, type(module).__name__)
    _warn_if_little_is_reached(module)  # type: ignore[arg-type]
    return count


def unpatch(module: nn.Module | ModuleType) -> int:
    """Undo `patch`, and return how many layers changed."""
    if module is F:
        return _switch_linears(False)
    patched = [layer for layer in _layers(module) if vars(layer).pop(_MARK, False)]
    for layer in patched:
        _count_shape(layer, -1)
    return len(patched) + sum(map(experts.unpatch, _layers(module)))


def _is_scaled(layer: nn.Module) -> bool:
    """An fp8 layer of the user's own: it has a matrix, and its `forward` calls `_scaled_mm`."""
    code = getattr(inspect.unwrap(type(layer).forward), "__code__", None)
    calls = code is not None and "_scaled_mm" in code.co_names
    return calls and getattr(getattr(layer, "weight", None), "ndim", 0) == 2


def _switch_linears(is_on: bool) -> int:
    changed = hook.switches.linears != is_on
    hook.switch(linears=is_on)
    return int(changed)


def _patch_layer(layer: nn.Module) -> bool:
    owner: Any = next(each for each in type(layer).__mro__ if "forward" in vars(each))
    is_linear = owner.forward in (_torchs_forward, _linear_forward)
    is_fp8 = linears.is_fp8_linear(owner.forward)
    if not (is_linear or is_fp8 or linears.is_conv1d(layer) or _is_scaled(layer)):
        return False
    if is_new := _MARK not in vars(owner):
        wrapped = _wrapped_fp8 if is_fp8 else _wrapped
        _set_forward(owner, _linear_forward if is_linear else wrapped(owner.forward))
    if not _renew_stored_forward(layer, owner):
        return False
    if vars(layer).get(_MARK) and not is_new:  # an unpickled layer has the mark already
        return False
    vars(layer)[_MARK] = True
    _count_shape(layer, 1)
    return True


def switch_fp8_class(owner: Any) -> None:
    """Make the class follow `enable`, which is given no model, and so has to find the layers."""
    global _fp8_follows_switch
    if _MARK not in vars(owner):
        _set_forward(owner, _wrapped_fp8(owner.forward))
    _fp8_follows_switch = True
    for layer in experts.instances_of(owner):
        _renew_stored_forward(layer, owner)


def _set_forward(owner: Any, forward: Callable[..., Any]) -> None:
    setattr(owner, _MARK, False)  # first, as another thread may call `forward` at once
    owner.forward = forward
    if getattr(sys.modules.get("torch._dynamo.convert_frame"), "FRAME_COUNTER", 0):
        _compiled_classes.add(owner)


def _renew_stored_forward(layer: nn.Module, owner: Any) -> bool:
    """Returns whether a call of the layer now reaches its class's `forward`."""
    # accelerate's hooks keep the layer's method as `_old_forward`, and put it back as `forward`.
    stored = next((name for name in ("_old_forward", "forward") if name in vars(layer)), None)
    if stored:
        original = owner.forward.__wrapped__
        if getattr(vars(layer)[stored], "__func__", None) not in (original, owner.forward):
            return False
        setattr(layer, stored, MethodType(owner.forward, layer))
    return True


def _count_shape(layer: Any, change: int) -> None:
    """Keep the hook's shapes up to date, as patching does not make torch.compile trace again."""
    is_linear = isinstance(layer, nn.Linear)  # whose weight may be computed on each access
    sides = (layer.in_features, layer.out_features) if is_linear else layer.weight.shape
    shape = tuple(sorted(sides))
    _patched_shapes[shape] = max(0, _patched_shapes[shape] + change)
    if isinstance(layer, tuple(_compiled_classes)):
        _compiled_shapes.add(shape)
    if shape in _compiled_shapes and hook.is_ready():
        hook.module().take_compiled(*shape, _patched_shapes[shape])


def _is_patched(layer: nn.Module) -> bool:
    return vars(layer).get(_MARK) or experts.is_reached(layer)


def _warn_if_little_is_reached(model: nn.Module) -> None:
    layers = list(model.modules())
    bypassed = {
        x: top for top in layers[::-1] if isinstance(top, _BYPASSING) for x in top.modules()
    }
    reached, missed = 0, Counter[str]()
    for layer in layers:
        held = [
            *layer.parameters(False),
            *(x for name, x in layer._buffers.items() if "weight" in name),
        ]
        size = sum(
            x.numel() for x in held if x is not None and not nn.parameter.is_lazy(x) and x.dim() > 1
        )
        if _is_patched(layer) and layer not in bypassed:
            reached += size
        elif size and not isinstance(layer, _NOT_MATRICES):
            missed[type(bypassed.get(layer, layer)).__name__] += size
    name, share = type(model).__name__, reached / max(1, reached + missed.total())
    if not any(map(_is_patched, layers)):
        found = f"changed no layer of {name}: no nn.Linear or Conv1D has its original forward"
    elif missed and (bypassed or share < _LEAST_SHARE):
        kinds = ", ".join(kind for kind, _ in missed.most_common(3))
        found = f"reaches {share:.0%} of the matrix weights of {name}, and not those of {kinds}"
    else:
        return
    warnings.warn(f"gemmpick.patch {found}. gemmpick.enable() reaches every product", stacklevel=3)


def _layers(module: object) -> list[nn.Module]:
    if not isinstance(module, nn.Module):
        raise TypeError(f"expected an nn.Module or torch.nn.functional, not {module!r}")
    return list(module.modules())
