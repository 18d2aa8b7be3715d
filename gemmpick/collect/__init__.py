"""Benchmarking the kernel space. Only the worker process touches the GPU."""
