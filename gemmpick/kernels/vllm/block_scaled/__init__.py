"""An fp8 layer with block scales, beside DeepGEMM or vLLM's CUTLASS kernel."""
