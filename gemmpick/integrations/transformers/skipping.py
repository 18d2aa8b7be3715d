"""Letting a layer that no kernel will run skip gemmpick's code.

Even counting such a layer's calls slows an eager model. So `coverage` counts its first call, and
the layer is skipped until the next `coverage` or change of settings.
"""

from collections.abc import Iterable
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from gemmpick.core.key import Key
from gemmpick.runtime import hook, invariance, ops, recording, settings
from gemmpick.runtime.notices import warn_once
from gemmpick.runtime.selectors import card_of, selector_of
from gemmpick.serving import no_selector

_skipped_at: WeakKeyDictionary[object, int] = WeakKeyDictionary()  # `hook.times_collected`


def is_enabled() -> bool:
    """A TorchScript trace is for running elsewhere, so `enable` keeps our ops out of it."""
    return hook.switches.enabled and not torch.jit.is_tracing()


def is_skipped(layer: object) -> bool:
    return _skipped_at.get(layer) == hook.times_collected and not recording.is_recording()


def skip(layer: object, reason: str) -> str:
    """Returns the reason as `coverage` is to show it."""
    _skipped_at[layer] = hook.times_collected
    return f"{reason}, and only a layer's first call is counted"


def count(keys: Iterable[Key], reason: str) -> None:
    """Add a call that transformers runs to `coverage`."""
    for key in keys:
        hook.counts[key, None, f"transformers runs it: {reason}"] += 1


def check_invariance(layer: str, x: Tensor, reason: str, is_patched: bool) -> None:
    """Before transformers runs a layer. Only `patch` has promised that one is batch-invariant."""
    if is_patched:
        invariance.check_fallback(layer, x, reason)
    elif settings.current.batch_invariant and settings.current.enabled:
        _warn_of_variance(layer, reason)


@ops.constant_in_graphs
def _warn_of_variance(layer: str, reason: str) -> bool:
    warn_once(f"transformers runs {layer}, which may not be batch-invariant: {reason}")
    return True


def why_never_served(operation: str, x: Tensor) -> str | None:
    """Why no problem of the operation runs on our kernels, on the device of `x`."""
    if x.device.type != hook.DEVICE:  # the layer may yet be moved to a card
        return None
    return _why_never_served(operation, x.device.index if x.is_cuda else -1)


@ops.constant_in_graphs
def _why_never_served(operation: str, device: int) -> str | None:
    if not hook.is_ready():
        return "gemmpick is disabled"
    gpu, current = card_of(device), settings.current
    is_required = current.batch_invariant or any(x.operation == operation for x in current.pins)
    return None if is_required or selector_of(operation, gpu) else no_selector(operation, gpu)
