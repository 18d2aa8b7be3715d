"""Picking a GEMM kernel for a shape. Imports only the standard library and `gemmpick.problem`."""
