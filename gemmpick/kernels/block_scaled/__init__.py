"""fp8 GEMM with a scale for each 1x128 block of A and each 128x128 block of B."""
