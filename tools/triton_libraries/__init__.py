"""Timing the autotuned kernels of other libraries, for the model that orders untimed configs."""
