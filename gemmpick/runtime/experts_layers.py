"""transformers' layers of experts, reached through its registries of implementations.

A layer looks up its implementation by the name in its config. A patched layer gets a view of that
config with our name. The model's own config stays as it is, and says what runs when we do not.
"""

import inspect
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling

from gemmpick.core.errors import InputError
from gemmpick.core.key import Key
from gemmpick.kernels.backends.plan import INTERPRETED
from gemmpick.kernels.experts.by_torch import ACTIVATE
from gemmpick.kernels.experts.operation import OPERATION
from gemmpick.kernels.grouped.product import SCALE_BLOCK
from gemmpick.runtime import hook, keyed
from gemmpick.runtime.experts_call import is_traced, run, runners_for, traced
from gemmpick.runtime.experts_tensors import FP8, Tensors, keys_for, mistake, obstacle

_NAME = "gemmpick_patch"
_REGISTRIES = "transformers.integrations.moe"
_INPUTS = "hidden_states", "top_k_index", "top_k_weights"
# Others may do more than the layer's arithmetic, such as sending tokens between cards.
_REPLACED = None, "auto", "eager", "batched_mm", "grouped_mm"
# Each flag of transformers' layers, the value that we do not run, and what that means.
_OTHER_FORMS = (
    ("has_bias", True, "the experts have a bias"),
    ("has_gate", False, "the experts have no gate"),
    ("is_transposed", True, "the experts' matrices are transposed"),
    ("is_concatenated", False, "the gate's rows are interleaved"),
    ("has_post_expert_norm", True, "the experts' outputs are normalised"),
)
_PROBED = -1e4, -30.0, -3.0, -1.0, -0.2, 0.5, 2.0, 30.0, 1e4  # past any limit that a model sets


class _PatchedConfig:
    def __init__(self, config: Any, kind: type, activation: str, refusal: str | None) -> None:
        self.of_model, self.kind, self.activation, self.refusal = config, kind, activation, refusal
        self.registry, self.eager = _dispatch_of(kind)
        self.registry.register(_NAME, _forward)

    @property
    def _experts_implementation(self) -> str | None:
        """A layer that we never run skips our code, as even counting calls slows an eager model."""
        if not is_dynamo_compiling() and keyed.is_skipped(self):
            return self.of_model._experts_implementation
        return _NAME

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.of_model, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return _PatchedConfig, (self.of_model, self.kind, self.activation, self.refusal)


def _dispatch_of(kind: type) -> tuple[Any, Any]:
    """The registry that the class's `forward` asks, and the `forward` that it was written with."""
    for owner in kind.__mro__:
        registry, forward = None, vars(owner).get("forward")
        while inspect.isfunction(forward) and forward.__globals__.get("__name__") == _REGISTRIES:
            module, enclosed = import_module(_REGISTRIES), inspect.getclosurevars(forward).nonlocals
            if registry is None:
                registry = enclosed.get("experts_interface", module.ALL_EXPERTS_FUNCTIONS)
            forward = getattr(forward, "__wrapped__", None)
        if registry is not None and forward:
            return registry, forward
    return None, None


def patch(layer: Any) -> bool:
    """Whether it changed. Of a form that we do not run, `coverage` only lists the calls."""
    config = vars(layer).get("config")
    if config is None or isinstance(config, _PatchedConfig) or not _dispatch_of(type(layer))[1]:
        return False
    activation, refusal = _form_of(layer)
    layer.config = _PatchedConfig(config, type(layer), activation, refusal)
    return not refusal


def unpatch(layer: Any) -> bool:
    was_reached = is_reached(layer)
    if isinstance(vars(layer).get("config"), _PatchedConfig):
        layer.config = layer.config.of_model
    return was_reached


def is_reached(layer: nn.Module) -> bool:
    config = vars(layer).get("config")
    return isinstance(config, _PatchedConfig) and not config.refusal


def _form_of(layer: Any) -> tuple[str, str | None]:
    """The activation, or why transformers runs the layer."""
    for flag, value, meaning in _OTHER_FORMS:
        if getattr(layer, flag, not value) == value:
            return "", meaning
    if not all(
        getattr(getattr(layer, x, None), "ndim", 0) == 3 for x in ("gate_up_proj", "down_proj")
    ):
        return "", "the experts' matrices are packed"
    if getattr(layer, "activation_scheme", "dynamic") != "dynamic":
        return "", "the input's scale is static"
    if tuple(getattr(layer, "block_size", (SCALE_BLOCK,) * 2) or ()) != (SCALE_BLOCK,) * 2:
        return "", "the scales are not for blocks of 128x128"
    activation = _activation_of(layer)
    return activation, None if activation else "the gate is not one of gemmpick's activations"


def _activation_of(layer: Any) -> str:
    """Found by trying the gate, because models clamp and scale it in many ways."""
    values = torch.tensor(_PROBED, dtype=torch.float64, device="cpu")
    gate, up = torch.cartesian_prod(values, values).T[..., None].expand(-1, -1, 2)
    try:
        found = layer._apply_gate(torch.cat([gate, up], 1)) / up
        matches = (name for name, own in ACTIVATE.items() if found.allclose(own(gate), 1e-6, 1e-6))
        return next(matches, "")
    except Exception:  # such as from a gate with weights of its own
        return ""


def _forward(layer: Any, *arguments: Any, **keywords: Any) -> Tensor:
    config = layer.config
    if not isinstance(config, _PatchedConfig):
        raise InputError(f"{_NAME} cannot be chosen by name: call gemmpick.patch(model)")
    asked = config.of_model._experts_implementation
    inputs: Any = (*arguments, *(keywords.get(name) for name in _INPUTS[len(arguments) :]))
    is_usual = len(arguments) + len(keywords) == 3 and all(isinstance(x, Tensor) for x in inputs)
    if is_usual and (result := _output(layer, config, asked, *inputs)) is not None:
        return result
    theirs: Callable[..., Tensor] = config.registry.get_interface(asked, config.eager)
    return theirs(layer, *arguments, **keywords)


def _output(
    layer: Any, config: _PatchedConfig, asked: str | None, x: Tensor, ids: Tensor, weights: Tensor
) -> Tensor | None:
    """None where transformers is to run the layer."""
    reason, is_eager = config.refusal, not is_traced()
    if is_eager and not reason and x.device.type == hook.DEVICE:
        reason = keyed.wholly_unserved(OPERATION.name, x.get_device())
    if is_eager and reason:
        reason = keyed.skip(config, reason)
    if not reason and asked not in _REPLACED:  # which the model may change at any time
        reason = f"the model asks for {asked}"
    if not reason:
        scales = [getattr(layer, f"{name}_proj_scale_inv", None) for name in ("gate_up", "down")]
        given = Tensors(x, layer.gate_up_proj, layer.down_proj, ids, weights, *scales)
        reason = mistake(given) or obstacle(given)
    if reason:
        if is_eager:
            down = getattr(layer, "down_proj", None)
            sizes = ids.shape[:-1].numel(), ids.shape[-1], *_sizes_of(layer, down)
            for key in keys_for(sizes, getattr(down, "dtype", x.dtype), x.dtype):
                keyed.leave_to_torch(key, f"transformers runs it: {reason}")
        return None
    if not is_eager:
        is_served = keyed.may_serve_on(OPERATION.name, -1 if INTERPRETED else x.device.index)
        return traced(*given, config.activation, None, None) if is_served else None
    runners = runners_for(given, config.activation, (None, None))
    return run(given, config.activation, runners) if any(runners) else None


def _sizes_of(layer: Any, down: Any) -> tuple[int, ...]:
    """Experts, hidden and intermediate, or zeros where the matrices do not show them."""
    shape = tuple(getattr(down, "shape", ()))
    if len(shape) != 3:
        return 0, 0, 0
    return (shape[0], shape[2], shape[1]) if getattr(layer, "is_transposed", False) else shape


def problems_of(model: nn.Module) -> Iterator[tuple[torch.device, Key]]:
    """For `warm_up`, whose kernels have the default activation. Others compile on first use."""
    halves = {each.dtype for each in model.parameters()} & {torch.bfloat16, torch.float16}
    layers: Iterator[Any] = model.modules()
    for layer in layers:
        top_k = getattr(vars(layer).get("config"), "num_experts_per_tok", None)
        if isinstance(top_k, int) and _dispatch_of(type(layer))[1] and _form_of(layer)[0] == "silu":
            down = layer.down_proj
            for out_dtype in halves if down.dtype == FP8 else halves & {down.dtype}:
                for key in keys_for((0, top_k, *down.shape), down.dtype, out_dtype):
                    yield down.device, key
