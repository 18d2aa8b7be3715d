"""A tuned GEMM kernel with no tuning. torch is loaded when the runtime is first used."""

from gemmpick.problem import Gpu, Instance, Problem

_RUNTIME = (
    *("candidates", "linear", "matmul", "preshuffle", "scaled_mm"),
    *("configure", "patch", "record", "unpatch", "warm_up"),
)
__all__ = ["Gpu", "Instance", "Problem"]

TYPE_CHECKING = False  # importing typing would slow the first pick
if TYPE_CHECKING:
    from gemmpick.runtime import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        if name not in _RUNTIME:
            raise AttributeError(f"module 'gemmpick' has no attribute {name!r}")
        try:
            from gemmpick import runtime
        except ModuleNotFoundError as error:
            if error.name in ("torch", "triton"):
                error.msg = f"gemmpick.{name} needs {error.name}: pip install 'gemmpick[gpu]'"
            raise
        globals()[name] = function = getattr(runtime, name)
        return function
