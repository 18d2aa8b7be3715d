"""The plugin for vLLM.

It leaves the compiled graph as it is, and replaces what runs below that graph: the kernels of a few
ops, and the class of the experts. So vLLM's compile cache is valid with the switch on or off.
"""

import os
import sys
from contextlib import suppress
from functools import cache, wraps
from importlib import import_module
from typing import Any

_SWITCH = "GEMMPICK_ENABLE"


def register() -> None:
    """vLLM's entry point, which runs in each of its processes. Only a worker loads the runtime."""
    is_on = os.environ.get(_SWITCH, "") not in ("", "0")
    hook = sys.modules.get("gemmpick.runtime.hook")
    if hook and hook.switches.enabled != is_on:
        # The workers are other processes, and only the variable tells them of `enable()`.
        os.environ[_SWITCH] = str(int(is_on := hook.switches.enabled))
    if is_on:
        _follow_workers()


@cache
def _follow_workers() -> None:
    """vLLM has no event for a worker's start, so each new worker's own methods are wrapped."""
    # Ray's workers get only the variables that vLLM lists. Its own option for more of them would
    # change the key of its compile cache.
    with suppress(AttributeError, ImportError):
        import_module("vllm.ray.ray_env").DEFAULT_ENV_VAR_PREFIXES.add("GEMMPICK_")
    try:
        from vllm.v1.worker.worker_base import WorkerBase
    except ImportError as error:
        from gemmpick.integrations.vllm.seams import stand_aside

        return stand_aside("its fp8 layers and experts", error)

    initialise = WorkerBase.__init__

    @wraps(initialise)
    def followed(worker: Any, *arguments: Any, **keywords: Any) -> None:
        initialise(worker, *arguments, **keywords)
        # Not sooner: vLLM chooses the worker's device, and may fork, before it loads the model.
        worker.load_model = _entering(worker, worker.load_model)

    WorkerBase.__init__ = followed


def _entering(worker: Any, load_model: Any) -> Any:
    @wraps(load_model)
    def entered(*arguments: Any, **keywords: Any) -> Any:
        from gemmpick.integrations.vllm.worker import enter

        enter(worker)
        return load_model(*arguments, **keywords)

    return entered
