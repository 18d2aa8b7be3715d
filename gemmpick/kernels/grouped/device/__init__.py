"""The Triton code of grouped GEMM, which the experts use too."""
