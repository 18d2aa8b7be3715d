"""Layers of experts, reached through transformers' registries of implementations.

On each call, a layer asks its registry for the implementation that its config names. We wrap the
registry's answer, and the wrapper offers the calls of marked layers to our kernels. The config
stays the model's own, and says what runs when we do not.
"""

import inspect
import sys
from collections.abc import Callable, Iterator
from functools import partial
from operator import is_
from typing import Any
from weakref import WeakSet, ref

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling

from gemmpick.core.key import Key
from gemmpick.integrations.transformers import skipping
from gemmpick.kernels.experts.by_torch import ACTIVATE
from gemmpick.kernels.experts.operation import OPERATION
from gemmpick.kernels.grouped.product import SCALE_BLOCK
from gemmpick.runtime import invariance, ops, recording
from gemmpick.runtime.experts_call import is_traced, run, runners_for, traced
from gemmpick.runtime.experts_tensors import FP8_DTYPE, Tensors, keys_for, mistake, obstacle
from gemmpick.serving import why_not_reached

_MARK = "_gemmpick_form"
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

_marked: WeakSet[nn.Module] = WeakSet()


class _Form:
    """The mark of a patched layer: its activation, or why we do not run it."""

    def __init__(self, kind: type, layer: nn.Module | None) -> None:
        self.kind, self.layer = kind, layer is not None and ref(layer)
        self.activation = ""
        self.refusal: str | None = "its form has not been read"
        self.attributes: list[object] = []  # of the layer, when the form was read
        if layer is not None:
            _marked.add(layer)
        if "get_interface" not in vars(registry := _registry_of(kind)):
            registry.get_interface = partial(_implementation, registry.get_interface)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is of the copied layer, and a process that unpickles it wraps its own registry."""
        return _Form, (self.kind, self.layer() if self.layer else None)


def _registry_of(kind: type) -> Any:
    """The registry that the class's `forward` asks, or None."""
    for owner in kind.__mro__:
        forward = vars(owner).get("forward")
        if inspect.isfunction(forward) and forward.__globals__.get("__name__") == _REGISTRIES:
            enclosed = inspect.getclosurevars(forward).nonlocals
            return enclosed.get("experts_interface", sys.modules[_REGISTRIES].ALL_EXPERTS_FUNCTIONS)
    return None


def patch(layer: Any) -> bool:
    """Whether it changed. Of a form that we do not run, `coverage` only lists the calls."""
    if _MARK in vars(layer) or _registry_of(type(layer)) is None:
        return False
    vars(layer)[_MARK] = _Form(type(layer), layer)
    return is_reached(layer)


def unpatch(layer: Any) -> bool:
    was_reached = is_reached(layer)
    vars(layer).pop(_MARK, None)
    return was_reached


def is_reached(layer: nn.Module) -> bool:
    return _MARK in vars(layer) and _read_form(layer)


def _read_form(layer: Any) -> bool:
    """Read it again if any attribute of the layer has changed. Returns whether we run it."""
    form = vars(layer)[_MARK]
    held = [x for x in (*vars(layer).values(), *layer._modules.values()) if x is not form]
    if len(held) != len(form.attributes) or not all(map(is_, held, form.attributes)):
        (form.activation, form.refusal), form.attributes = _form_of(layer), held
    return not form.refusal


@ops.constant_in_graphs
def _read_every_form() -> bool:
    """As torch.compile traces a layer. torch 2.11 cannot pass the layer to such a function."""
    return bool(sum(map(is_reached, list(_marked))))


def _form_of(layer: Any) -> tuple[str, str | None]:
    """The activation, or why transformers runs the layer."""
    for flag, value, meaning in _OTHER_FORMS:
        if getattr(layer, flag, not value) == value:
            return "", meaning
    if not all(
        getattr(getattr(layer, x, None), "ndim", 0) == 3 for x in ("gate_up_proj", "down_proj")
    ):
        return "", "the experts' matrices are packed"
    activation, scales = _activation_of(layer), getattr(layer, "down_proj_scale_inv", None)
    refusal = why_not_reached(
        activation=activation,
        quantisation=None if scales is None else "fp8",
        block_size=getattr(layer, "block_size", (SCALE_BLOCK, SCALE_BLOCK)),
        activation_scheme=getattr(layer, "activation_scheme", "dynamic"),
        scale_format="float" if scales is None or scales.dtype == torch.float32 else "ue8m0",
    )
    return "" if refusal else activation, refusal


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


def _implementation(find: Callable[..., Any], asked: str | None, default: Any) -> Any:
    return partial(_forward, find(asked, default), asked)


def _forward(theirs: Any, asked: str | None, layer: Any, *given: Any, **keywords: Any) -> Any:
    if hasattr(layer, _MARK) and (is_dynamo_compiling() or not skipping.is_skipped(layer)):
        inputs: Any = (*given, *(keywords.get(name) for name in _INPUTS[len(given) :]))
        is_usual = len(given) + len(keywords) == 3 and all(isinstance(x, Tensor) for x in inputs)
        if is_usual and (result := _output(layer, asked, *inputs)) is not None:
            return result
    return theirs(layer, *given, **keywords)


def _output(
    layer: Any, asked: str | None, x: Tensor, ids: Tensor, weights: Tensor
) -> Tensor | None:
    """None where transformers is to run the layer."""
    if is_dynamo_compiling():
        _read_every_form()
    else:
        _read_form(layer)
    form, is_eager = getattr(layer, _MARK), not is_traced()
    reason = form.refusal
    if not (reason or (is_eager and recording.is_recording())):  # `runners_for` records a call
        reason = skipping.why_never_served(OPERATION.name, x)
    if is_eager and reason:
        invariance.check_fallback("a layer of experts", x, reason)
        reason = skipping.skip(layer, reason)
    if not reason and asked not in _REPLACED:  # which the model may change at any time
        reason = f"the model asks for {asked}"
    if not reason:
        scales = [getattr(layer, f"{name}_proj_scale_inv", None) for name in ("gate_up", "down")]
        given = Tensors(x, layer.gate_up_proj, layer.down_proj, ids, weights, *scales)
        reason = mistake(given) or obstacle(given)
    if reason:
        invariance.check_fallback("a layer of experts", x, reason)
        if is_eager:
            down = getattr(layer, "down_proj", None)
            sizes = ids.shape[:-1].numel(), ids.shape[-1], *_sizes_of(layer, down)
            skipping.count(keys_for(sizes, getattr(down, "dtype", x.dtype), x.dtype), reason)
        return None
    if not is_eager:
        return traced(*given, form.activation, None, None)
    runners = runners_for(given, form.activation, (None, None))
    return run(given, form.activation, runners) if any(runners) else None


def _sizes_of(layer: Any, down: Any) -> tuple[int, ...]:
    """Experts, hidden and intermediate, or zeros where the matrices do not show them."""
    shape = tuple(getattr(down, "shape", ()))
    if len(shape) != 3:
        return 0, 0, 0
    return (shape[0], shape[2], shape[1]) if getattr(layer, "is_transposed", False) else shape


def problems_of(layer: Any, inputs: set[torch.dtype]) -> Iterator[tuple[torch.device, Key]]:
    """For `warm_up`, whose kernels have the default activation. Others compile on first use."""
    top_k = getattr(vars(layer).get("config"), "num_experts_per_tok", None)
    has_registry = isinstance(top_k, int) and _registry_of(type(layer)) is not None
    if has_registry and _form_of(layer)[0] == "silu":
        down = layer.down_proj
        for dtype in inputs if down.dtype == FP8_DTYPE else inputs & {down.dtype}:
            for key in keys_for((0, top_k, *down.shape), down.dtype, dtype):
                yield down.device, key
