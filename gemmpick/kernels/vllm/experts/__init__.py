"""A layer of experts, beside vLLM's Triton or CUTLASS experts."""
