"""The Triton kernels, each beside the function that describes its launch."""
