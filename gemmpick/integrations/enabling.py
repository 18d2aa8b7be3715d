"""`enable`, extended to the layers of transformers and vLLM that do not run on torch's products.

The runtime is below the integrations, so it does not know of them. Importing this module connects
the two. transformers is reached once the program has imported it, and is never imported here.
"""

import sys
from types import ModuleType

from gemmpick.integrations import vllm
from gemmpick.integrations.importing import ImportWatcher, imported
from gemmpick.runtime import hook, switch
from gemmpick.runtime.switch import enable

__all__ = ["enable"]

# Modules of transformers, and the function of `transformers_seams` that enters each.
SEAMS = {
    "transformers.integrations.moe": "enter_experts",
    "transformers.integrations.finegrained_fp8": "enter_fp8",
    "transformers.generation.utils": "enter_generation",
}
_waiting = dict(SEAMS)


def _enter_transformers(just_run: ModuleType | None = None) -> None:
    """The wrappers stay, since `patch` shares them. They read the switch on each call."""
    if not hook.switches.enabled:
        return
    _watcher.start()
    for name in list(_waiting):
        module = just_run if just_run and just_run.__name__ == name else imported(name)
        if module and (function := _waiting.pop(name, None)):
            from gemmpick.integrations import transformers_seams as seams

            seams.enter(getattr(seams, function), module)


def _is_watched(name: str) -> bool:
    """Any module's end will do for one that was half imported at `enable`."""
    return bool(_waiting) and name.startswith("transformers.")


def _enter_vllm() -> None:
    """vLLM calls its plugins only once, and the switch may move after that."""
    if "vllm.plugins" in sys.modules:
        vllm.register()


_watcher = ImportWatcher(_is_watched, _enter_transformers)
switch.followers.extend((_enter_transformers, _enter_vllm))
_enter_transformers()
