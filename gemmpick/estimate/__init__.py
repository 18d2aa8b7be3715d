"""Predicted GEMM time of a model or a workload, with torch and with gemmpick. Needs no extra."""
