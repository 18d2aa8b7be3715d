"""The picked kernels, under torch's products."""

from gemmpick.runtime.experts_call import experts
from gemmpick.runtime.functions import grouped_mm, linear, matmul, scaled_mm
from gemmpick.runtime.notices import flag
from gemmpick.runtime.recording import candidates, record
from gemmpick.runtime.settings import configure
from gemmpick.runtime.switch import coverage, disable, enable
from gemmpick.runtime.weights import preshuffle

__all__ = [
    "candidates", "configure", "coverage", "disable", "enable", "experts", "grouped_mm", "linear",
    "matmul", "preshuffle", "record", "scaled_mm",
]  # fmt: skip

if flag("GEMMPICK_ENABLE"):
    enable()
