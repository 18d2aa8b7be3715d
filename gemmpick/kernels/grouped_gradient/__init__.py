"""The gradient of B in grouped GEMM: for each group, `a.T @ b` over its run of the rows."""
