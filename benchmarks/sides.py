"""Switching between torch as it is without gemmpick, `enable()` and `patch`, in one process."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from torch import nn

import gemmpick
from gemmpick.integrations import patching
from gemmpick.runtime import hook

SIDES = "torch", "control", "enable", "patch"  # the control is torch again


@contextmanager
def switched(side: str, model: nn.Module | None = None) -> Iterator[None]:
    """Outside the block, torch's kernels and classes are as they were before any switch."""
    with ExitStack() as stack:
        if side not in SIDES[:2] and hook.is_ready():
            hook.install(hook.BACKEND)
        stack.callback(restore_torch)
        if side == "enable":
            stack.enter_context(gemmpick.enable())
        if side == "patch" and model is not None:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "gemmpick.patch")
                gemmpick.patch(model)
            stack.callback(gemmpick.unpatch, model)
        yield


def restore_torch() -> None:
    if hook.is_ready():
        hook.uninstall()
    nn.Linear.forward = patching._torchs_forward
    if patching._MARK in vars(nn.Linear):
        delattr(nn.Linear, patching._MARK)
