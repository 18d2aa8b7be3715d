"""Choosing the config of a user's Triton kernel: from stored timings, a selector, or by timing.

`takeover` is imported while torch or Triton is still loading, so nothing is imported here.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["autotune", "coverage"]
_MODULE_OF = {"autotune": "decorator", "coverage": "account"}

if TYPE_CHECKING:
    from gemmpick.autotuning.account import coverage
    from gemmpick.autotuning.decorator import autotune
else:

    def __getattr__(name: str) -> object:
        if name not in _MODULE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
