"""Whether our kernels compute what a layer of experts does. It reads no weight's values."""

import inspect
import sys
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from gemmpick.kernels.block_scaled.problem import BLOCK
from gemmpick.kernels.experts.by_torch import ACTIVATE
from gemmpick.serving import why_not_reached

REGISTRIES = "transformers.integrations.moe"
# Each flag of transformers' layers, the value that we do not run, and what that means.
_OTHER_FORMS = (
    ("has_bias", True, "the experts have a bias"),
    ("has_gate", False, "the experts have no gate"),
    ("is_transposed", True, "the experts' matrices are transposed"),
    ("is_concatenated", False, "the gate's rows are interleaved"),
    ("has_post_expert_norm", True, "the experts' outputs are normalised"),
)
_PROBED = -1e4, -30.0, -3.0, -1.0, -0.2, 0.5, 2.0, 30.0, 1e4  # past any limit that a model sets


def form_of(layer: Any) -> tuple[str, str | None]:
    """The activation, or why transformers runs the layer."""
    for flag, value, meaning in _OTHER_FORMS:
        if getattr(layer, flag, not value) == value:
            return "", meaning
    if option := _unknown_option(layer):
        return "", f"the experts set {option}, which gemmpick does not know"
    if has_hooked_parts(layer):  # which our kernels would not call
        return "", "the activation has a hook"
    if not all(
        getattr(getattr(layer, x, None), "ndim", 0) == 3 for x in ("gate_up_proj", "down_proj")
    ):
        return "", "the experts' matrices are packed"
    with _disable_current_modes():  # a mode may fake the trial, or record it as the model's
        activation = _activation_of(layer)
    scales = getattr(layer, "down_proj_scale_inv", None)
    refusal = why_not_reached(
        activation=activation,
        quantisation=None if scales is None else "fp8",
        block_size=getattr(layer, "block_size", (BLOCK, BLOCK)),
        activation_scheme=getattr(layer, "activation_scheme", "dynamic"),
        scale_format="float" if scales is None or scales.dtype == torch.float32 else "ue8m0",
    )
    return "" if refusal else activation, refusal


def _unknown_option(layer: Any) -> str | None:
    """One that a later transformers has added, and that the layer does not leave at its default."""
    known = {"experts_class", "experts_interface", *(flag for flag, *_ in _OTHER_FORMS)}
    decorator = sys.modules[REGISTRIES].use_experts_implementation
    for name, option in inspect.signature(decorator).parameters.items():
        if name not in known and getattr(layer, name, option.empty) != option.default:
            return name
    return None


def has_hooked_parts(layer: Any) -> bool:
    for part in layer._modules.values():
        if part is not None and (part._forward_hooks or part._forward_pre_hooks):
            return True
    return False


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
