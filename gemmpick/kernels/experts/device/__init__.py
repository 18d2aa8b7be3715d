"""The Triton code that the experts need beside grouped GEMM."""
