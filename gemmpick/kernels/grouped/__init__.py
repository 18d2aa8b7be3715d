"""Grouped GEMM: runs of the rows of A, each multiplied by a matrix of its own."""
