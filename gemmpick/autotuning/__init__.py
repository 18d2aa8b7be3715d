"""Choosing the config of a user's Triton kernel: from stored timings, a selector, or by timing."""

from gemmpick.autotuning.decorator import autotune

__all__ = ["autotune"]
