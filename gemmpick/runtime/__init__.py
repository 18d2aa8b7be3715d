"""The picked kernels, on torch tensors."""

from gemmpick.runtime.functions import candidates, linear, matmul, scaled_mm
from gemmpick.runtime.patching import patch, unpatch
from gemmpick.runtime.recording import record
from gemmpick.runtime.settings import configure
from gemmpick.runtime.warming import warm_up
from gemmpick.runtime.weights import preshuffle

__all__ = [
    "candidates",
    "configure",
    "linear",
    "matmul",
    "patch",
    "preshuffle",
    "record",
    "scaled_mm",
    "unpatch",
    "warm_up",
]
