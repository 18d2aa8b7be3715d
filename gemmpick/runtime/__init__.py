"""The picked kernels, on torch tensors."""

from gemmpick.runtime.functions import candidates, linear, matmul, scaled_mm

__all__ = ["candidates", "linear", "matmul", "scaled_mm"]
