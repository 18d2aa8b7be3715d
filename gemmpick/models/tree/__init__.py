"""The compact selector of dense GEMM: one decision tree."""
