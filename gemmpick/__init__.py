"""A tuned GEMM kernel with no tuning. Each part is loaded when it is first used."""

import os
import sys

_RUNTIME = (
    *("disable", "coverage", "candidates", "linear", "matmul", "preshuffle", "scaled_mm"),
    *("configure", "record", "experts", "grouped_mm"),
)
_MODULE_OF = {
    "Gpu": "gemmpick.core.gpu",
    "Instance": "gemmpick.core.instance",
    "Problem": "gemmpick.core.problem",
    "Variant": "gemmpick.core.problem",
    "autotune": "gemmpick.autotuning",
    "enable": "gemmpick.integrations.enabling",
    "patch": "gemmpick.integrations.patching",
    "unpatch": "gemmpick.integrations.patching",
    "warm_up": "gemmpick.integrations.warming",
    **dict.fromkeys(_RUNTIME, "gemmpick.runtime"),
}
__all__ = ["Gpu", "Instance", "Problem", "Variant"]


def _on_importing_torch() -> None:
    """torch calls this entry point in every process. The runtime reads the variable as it loads."""
    if os.environ.get("GEMMPICK_ENABLE", "") in ("", "0"):
        return
    if not os.environ.get("TRITON_INTERPRET"):
        # Only once CUDA starts, which it never does in most of a program's helper processes.
        sys.modules["torch"].cuda._lazy_call(lambda: __import__(_MODULE_OF["enable"]))
    # If the kernels are what is importing torch, the runtime would find them half imported.
    elif "gemmpick.kernels" not in sys.modules:
        __import__(_MODULE_OF["enable"])


if os.environ.get("GEMMPICK_AUTOTUNE", "") not in ("", "0"):
    __import__("gemmpick.autotuning.takeover", fromlist=["install"]).install()

TYPE_CHECKING = False  # torch imports this module in every process, so it imports no typing
if TYPE_CHECKING:
    from gemmpick.autotuning import autotune as autotune
    from gemmpick.core.gpu import Gpu
    from gemmpick.core.instance import Instance
    from gemmpick.core.problem import Problem, Variant
    from gemmpick.integrations.patching import patch as patch
    from gemmpick.integrations.patching import unpatch as unpatch
    from gemmpick.integrations.warming import warm_up as warm_up
    from gemmpick.runtime import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'gemmpick' has no attribute {name!r}")
        try:
            module = __import__(_MODULE_OF[name], fromlist=[name])
        except ModuleNotFoundError as error:
            if error.name in ("torch", "triton"):
                from gemmpick.extras import install_command

                error.msg = f"gemmpick.{name} needs {error.name}. Run: {install_command('gpu')}"
            raise
        globals()[name] = found = getattr(module, name)
        return found
