"""A user's own Triton kernel, as an operation whose instances are its configs."""
