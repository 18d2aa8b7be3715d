"""Imported once by the server that workers are forked from. Nothing here may start CUDA."""

from triton.runtime.cache import triton_key

import gemmpick.collect.benchmarker  # noqa: F401

triton_key()  # hashes Triton's own library, which each worker would otherwise do again
