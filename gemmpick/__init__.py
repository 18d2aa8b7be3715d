"""A tuned GEMM kernel with no tuning. torch is loaded when the runtime is first used."""

from gemmpick.problem import Gpu, Instance, Problem

_RUNTIME = (
    *("candidates", "linear", "matmul", "preshuffle", "scaled_mm"),
    *("configure", "patch", "record", "unpatch", "warm_up"),
)
__all__ = ["Gpu", "Instance", "Problem"]


def __getattr__(name: str) -> object:
    if name not in _RUNTIME:
        raise AttributeError(f"module 'gemmpick' has no attribute {name!r}")
    from gemmpick import runtime

    globals()[name] = function = getattr(runtime, name)
    return function
