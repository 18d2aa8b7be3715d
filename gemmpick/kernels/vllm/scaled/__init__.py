"""An fp8 layer with scales by tensor, token or channel, beside vLLM's CUTLASS kernel."""
