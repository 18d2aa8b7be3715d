"""Putting a function of ours in front of the kernel of one of vLLM's ops."""

import warnings
from collections.abc import Callable
from inspect import signature
from typing import Any

import torch
import vllm

from gemmpick.runtime import hook
from gemmpick.runtime.notices import report_failure

DECLINED: Any = object()  # what our function returns to leave a call to vLLM
TESTED_RELEASE = "0.26"
is_tested = vllm.__version__.startswith(f"{TESTED_RELEASE}.")
_libraries: dict[str, torch.library.Library] = {}  # a kernel lasts as long as its library


class ChangedError(Exception):
    """vLLM is not as the plugin knows it."""


def is_on() -> bool:
    return hook.switches.enabled and not hook.switches.paused


def stand_aside(layers: str, cause: Exception) -> None:
    changed = f"vLLM {vllm.__version__} is not as gemmpick knows it ({cause})"
    report_failure(changed, f"vLLM keeps {layers}")


def check_parameters(subject: str, theirs: list[str], ours: Callable[..., Any]) -> None:
    if theirs != list(signature(ours).parameters):
        raise ChangedError(f"{subject} takes {', '.join(theirs)}")


def replace(namespace: str, ours: Callable[..., Any]) -> None:
    """`ours` has the op's name and parameters. It is asked first, while the switch is on."""
    if (name := ours.__name__) in _libraries:
        return
    op = getattr(getattr(torch.ops, namespace), name).default
    check_parameters(name, [each.name for each in op._schema.arguments], ours)
    theirs = torch.library.get_kernel(op, hook.BACKEND)

    def kernel(keys: Any, *arguments: Any) -> Any:
        if is_on() and (result := ours(*arguments)) is not DECLINED:
            return result
        return theirs.call_boxed(keys, *arguments)

    library = _libraries[name] = torch.library.Library(namespace, "IMPL")
    with warnings.catch_warnings(action="ignore"):  # torch warns of any replaced kernel
        library.impl(name, kernel, hook.BACKEND, with_keyset=True, allow_override=True)
