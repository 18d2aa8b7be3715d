"""GEMMPICK_AUTOTUNE: sending the calls of every `triton.autotune` to gemmpick's tuner.

The method is replaced on Triton's class, so subclasses and kernels that already exist are reached.
"""

import re
import sys
import threading
import warnings
from collections.abc import Callable
from functools import cache, wraps
from types import ModuleType
from typing import Any

from gemmpick.autotuning import settings
from gemmpick.integrations.importing import ImportWatcher, imported

OLDEST_TRITON, NEWEST_TRITON = (3, 6), (3, 9)
_TUNERS_MODULE = "triton.runtime.autotuner"

Run = Callable[..., Any]


@cache
def install() -> None:
    """Does not import Triton, since a program may set Triton's variables before it does so."""
    is_waiting = True

    def enter(just_run: ModuleType | None = None) -> None:
        nonlocal is_waiting
        is_it = just_run is not None and just_run.__name__ == _TUNERS_MODULE
        if is_waiting and (module := just_run if is_it else imported(_TUNERS_MODULE)):
            is_waiting = False
            if hasattr(autotuner := getattr(module, "Autotuner", None), "run"):
                autotuner.run = replacement_for(autotuner.run)  # type: ignore[union-attr]
            else:
                _warn(f"{_TUNERS_MODULE} has no Autotuner.run")

    enter()
    if is_waiting:
        # The end of any of Triton's modules will do, in case that one is half imported now.
        ImportWatcher(lambda name: is_waiting and name.startswith("triton."), enter).start()


def replacement_for(tritons: Run) -> Run:
    """It decides at the first launch, when torch and Triton are whole and the device is known."""
    chosen: Run | None = None
    deciding = threading.RLock()

    def as_triton_does(self: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return tritons(self, *args, **kwargs)

    @wraps(tritons)
    def run(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        nonlocal chosen
        if chosen is None:
            with deciding:
                chosen = chosen or _our_run() or as_triton_does
        return chosen(self, args, kwargs)

    return run


def _our_run() -> Run | None:
    """None where Triton is to tune as it always does."""
    if settings.mode() is settings.Mode.OFF:
        return None
    version = sys.modules["triton"].__version__
    if not OLDEST_TRITON <= tuple(map(int, re.findall(r"\d+", version)[:2])) <= NEWEST_TRITON:
        known = "{}.{} to {}.{}".format(*OLDEST_TRITON, *NEWEST_TRITON)
        _warn(f"it needs Triton {known}, and this is {version}")
        return None
    from gemmpick.autotuning import store, tuner

    try:
        store.current_gpu()
    except Exception as error:  # torch raises several kinds where the device is not CUDA's
        _warn(f"torch describes no CUDA device ({error})")
        return None
    return tuner.run


def _warn(cause: str) -> None:
    warnings.warn(f"gemmpick: GEMMPICK_AUTOTUNE is ignored, because {cause}", stacklevel=1)
