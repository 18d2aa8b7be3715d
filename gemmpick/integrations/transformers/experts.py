"""Layers of experts, reached through transformers' registries of implementations.

On each call, a layer asks its registry for the implementation that its config names. We wrap the
registry's answer, and the wrapper offers the calls of patched layers to our kernels, or under
`enable` those of every layer. The config stays the model's own, and says what runs when we do not.
"""

import gc
import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from operator import is_
from typing import Any
from weakref import WeakSet, ref

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling

from gemmpick.core.key import Key
from gemmpick.integrations.transformers import skipping
from gemmpick.integrations.transformers.experts_form import REGISTRIES, form_of, has_hooked_parts
from gemmpick.kernels.experts.operands import Gate
from gemmpick.kernels.experts.operation import OPERATION
from gemmpick.kernels.experts_training.operation import OPERATION as IN_TRAINING
from gemmpick.runtime import experts_training, ops, recording
from gemmpick.runtime.experts_call import run, runners_for, traced
from gemmpick.runtime.experts_tensors import (
    FP8_DTYPE,
    NEEDS_GRADIENTS,
    Tensors,
    is_traced,
    keys_for,
    mistake,
    obstacle,
)

_MARK = "_gemmpick_form"
INPUTS = "hidden_states", "top_k_index", "top_k_weights"
# `patch` replaces these, even where the user chose one. Others may do more than the layer's
# arithmetic, such as sending tokens between cards.
_PLAIN = None, "auto", "eager", "batched_mm", "grouped_mm"

_marked: WeakSet[nn.Module] = WeakSet()


class _Form:
    """The mark of a layer that is patched or that `enable` met: its activation, or our refusal."""

    def __init__(self, kind: type, layer: nn.Module | None, is_patched: bool = True) -> None:
        self.kind, self.layer = kind, layer is not None and ref(layer)
        self.is_patched, self.default = is_patched, default_of(registry := _registry_of(kind))
        self.keeps_default = False  # see `keeping_defaults`
        self.activation = ""
        self.refusal: str | None = "its form has not been read"
        self.attributes: list[object] = []  # of the layer, when the form was read
        if layer is not None:
            _marked.add(layer)
        if is_patched:
            wrap_registry(registry)

    def gives_way_to(self, asked: str | None) -> bool:
        """Whether the implementation is the user's own choice, which `enable` respects."""
        return not (self.is_patched or asked in (None, self.default) or self.keeps_default)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is of the copied layer, and a process that unpickles it wraps its own registry."""
        if not self.is_patched:  # a model that is saved under `enable` loads without gemmpick
            return type(None), ()
        return _Form, (self.kind, self.layer() if self.layer else None)


def wrap_registry(registry: Any, follows_switch: bool = False) -> None:
    if follows_switch or "get_interface" not in vars(registry):
        registry.get_interface = partial(_implementation, registry, follows_switch)


def default_of(registry: Any) -> str:
    """What transformers puts in the config where the user chose nothing. 5.17 has no "auto"."""
    return "auto" if "auto" in registry else "grouped_mm"


def instances_of(kind: type) -> list[Any]:
    """Of exactly this class. It looks through the whole heap, so it is not for each call."""
    return [each for each in gc.get_referrers(kind) if type(each) is kind]


def _registry_of(kind: type) -> Any:
    """The registry that the class's `forward` asks, or None."""
    for owner in kind.__mro__:
        forward = vars(owner).get("forward")
        if inspect.isfunction(forward) and forward.__globals__.get("__name__") == REGISTRIES:
            enclosed = inspect.getclosurevars(forward).nonlocals
            return enclosed.get("experts_interface", sys.modules[REGISTRIES].ALL_EXPERTS_FUNCTIONS)
    return None


def patch(layer: Any) -> bool:
    """Whether it changed. Of a form that we do not run, `coverage` only lists the calls."""
    if _is_patched(layer) or _registry_of(type(layer)) is None:
        return False
    vars(layer)[_MARK] = _Form(type(layer), layer)
    return is_reached(layer)


def unpatch(layer: Any) -> bool:
    was_reached = is_reached(layer)
    vars(layer).pop(_MARK, None)
    return was_reached


def _is_patched(layer: nn.Module) -> bool:
    return getattr(vars(layer).get(_MARK), "is_patched", False)


def is_reached(layer: nn.Module) -> bool:
    """By `patch`."""
    return _is_patched(layer) and _read_form(layer)


def _marked_for_enable(layer: Any) -> _Form | None:
    if (form := vars(layer).get(_MARK)) is None and _registry_of(type(layer)) is not None:
        form = vars(layer)[_MARK] = _Form(type(layer), layer, is_patched=False)
    return form


@ops.constant_in_graphs
def _mark_every_layer(kind: type) -> bool:
    """As torch.compile traces one. Were only that one marked, each other would compile again."""
    for layer in instances_of(kind):
        _marked_for_enable(layer)
    return True


def _read_form(layer: Any) -> bool:
    """Read it again if any attribute of the layer has changed. Returns whether we run it."""
    form = vars(layer)[_MARK]
    held = [x for x in (*vars(layer).values(), *layer._modules.values()) if x is not form]
    held.append(has_hooked_parts(layer))
    if len(held) != len(form.attributes) or not all(map(is_, held, form.attributes)):
        (form.activation, form.refusal), form.attributes = form_of(layer), held
    return not form.refusal


@ops.constant_in_graphs
def _read_every_form() -> bool:
    """As torch.compile traces a layer. torch 2.11 cannot pass the layer to such a function."""
    return bool(sum(_read_form(layer) for layer in list(_marked) if vars(layer).get(_MARK)))


@contextmanager
def keeping_defaults(model: nn.Module) -> Iterator[None]:
    """In the block, a change from the default implementation is transformers', not the user's."""
    layers: Any = model.modules() if skipping.is_enabled() else ()
    forms = [
        form
        for layer in layers
        if "has_gate" in vars(layer)
        and (form := _marked_for_enable(layer))
        and layer.config._experts_implementation == form.default
    ]
    for form in forms:
        form.keeps_default = True
    try:
        yield
    finally:
        for form in forms:
            form.keeps_default = False


def _implementation(registry: Any, follows_switch: bool, asked: str | None, default: Any) -> Any:
    # The class's method is looked up each time, since transformers' exporters replace it.
    theirs = type(registry).get_interface(registry, asked, default)
    if not getattr(theirs, "__module__", "").startswith("transformers."):
        follows_switch = follows_switch and asked != default_of(registry)  # a user registered it
    return partial(_forward, theirs, asked, follows_switch)


def _forward(
    theirs: Any, asked: str | None, follows_switch: bool, layer: Any, *given: Any, **keywords: Any
) -> Any:
    if _is_offered(layer, asked, follows_switch and skipping.is_enabled()):
        inputs: Any = (*given, *(keywords.get(name) for name in INPUTS[len(given) :]))
        is_usual = len(given) + len(keywords) == 3 and all(isinstance(x, Tensor) for x in inputs)
        if is_usual and (result := _output(layer, asked, *inputs)) is not None:
            return result
    return theirs(layer, *given, **keywords)


def _is_offered(layer: Any, asked: str | None, is_enabled: bool) -> bool:
    if is_dynamo_compiling():
        if is_enabled:
            _mark_every_layer(type(layer))
        form = getattr(layer, _MARK, None)
        return form is not None and (is_enabled or form.is_patched)
    form = _marked_for_enable(layer) if is_enabled else vars(layer).get(_MARK)
    if form is None or not (is_enabled or form.is_patched):
        return False
    return not skipping.is_skipped(form if form.gives_way_to(asked) else layer)


def _output(
    layer: Any, asked: str | None, x: Tensor, ids: Tensor, weights: Tensor
) -> Tensor | None:
    """None where transformers is to run the layer."""
    if is_dynamo_compiling():
        _read_every_form()
    else:
        _read_form(layer)
    form, is_eager = getattr(layer, _MARK), not is_traced()
    is_chosen = form.gives_way_to(asked)
    reason = f"the model asks for {asked}" if is_chosen else form.refusal
    if not (reason or (is_eager and recording.is_recording())):  # `runners_for` records a call
        reason = skipping.why_never_served(OPERATION.name, x)
        if reason and not skipping.why_never_served(IN_TRAINING.name, x):
            reason = None
    is_lasting = bool(reason)
    if not reason and asked not in _PLAIN:  # which the model may change at any time
        reason = f"the model asks for {asked}"
    if not reason:
        scales = [getattr(layer, f"{name}_proj_scale_inv", None) for name in ("gate_up", "down")]
        given = Tensors(x, layer.gate_up_proj, layer.down_proj, ids, weights, *scales)
        reason = mistake(given) or obstacle(given)
    if reason == NEEDS_GRADIENTS:
        reason = experts_training.why_not(given, Gate(form.activation))
        if not reason:
            return experts_training.run(given, form.activation)
    if reason:
        skipping.check_invariance("a layer of experts", x, reason, form.is_patched)
        if is_eager:
            if is_lasting:  # a skipped mark counts only while the choice lasts, and until `patch`
                reason = skipping.skip(form if is_chosen else layer, reason)
            down = getattr(layer, "down_proj", None)
            sizes = ids.shape[:-1].numel(), ids.shape[-1], *_sizes_of(layer, down)
            skipping.count(keys_for(sizes, getattr(down, "dtype", x.dtype), x.dtype), reason)
        return None
    if not is_eager:
        return traced(*given, form.activation, None, None)
    gate = Gate(form.activation)
    runners = runners_for(given, gate, (None, None))
    return run(given, gate, runners) if any(runners) else None


def _sizes_of(layer: Any, down: Any) -> tuple[int, ...]:
    """Experts, hidden and intermediate, or zeros where the matrices do not show them."""
    shape = tuple(getattr(down, "shape", ()))
    if len(shape) != 3:
        return 0, 0, 0
    return (shape[0], shape[2], shape[1]) if getattr(layer, "is_transposed", False) else shape


def problems_of(layer: Any, inputs: set[torch.dtype]) -> Iterator[tuple[torch.device, Key, str]]:
    """For `warm_up`, each with the layer's activation."""
    top_k = getattr(vars(layer).get("config"), "num_experts_per_tok", None)
    has_registry = isinstance(top_k, int) and _registry_of(type(layer)) is not None
    if has_registry and (activation := form_of(layer)[0]):
        down = layer.down_proj
        for dtype in inputs if down.dtype == FP8_DTYPE else inputs & {down.dtype}:
            for key in keys_for((0, top_k, *down.shape), down.dtype, dtype):
                yield down.device, key, activation
