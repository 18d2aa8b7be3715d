"""What the user has asked of the runtime, through `configure` or the environment."""

import os
import warnings
from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field, replace
from typing import Any

from gemmpick import kernels
from gemmpick.problem import InputError, Instance, Problem
from gemmpick.selector import Selector, load

_warned: set[str] = set()


@dataclass(frozen=True)
class Settings:
    enabled: bool = True
    selector: Selector | None = None
    pins: Mapping[Problem, Instance] = field(default_factory=dict)
    time_picks: bool = False
    batch_invariant: bool = False
    # What was decided under these settings. Other settings start afresh.
    routes: dict[Any, Any] = field(default_factory=dict, init=False)
    shortcuts: dict[Any, Any] = field(default_factory=dict, init=False)


def configure(
    *,
    enabled: bool | None = None,
    selector: Selector | str | os.PathLike[str] | None = None,
    pins: Mapping[Problem, Instance | str] | None = None,
    time_picks: bool | None = None,
    batch_invariant: bool | None = None,
) -> AbstractContextManager[object]:
    """Change settings for every thread. As a `with` statement, until the block ends.

    enabled: False sends every call to torch.
    selector: a selector or its file, in place of the shipped one.
    pins: the instance to run for each of these problems.
    time_picks: time the first three picks once for each problem, and keep the fastest.
    batch_invariant: give a row the same bits whatever M is. By default they may differ.
    """
    global current
    if not isinstance(selector, Selector | None):
        selector = load(selector)
    changes: dict[str, Any] = {
        "enabled": enabled,
        "selector": selector,
        "pins": pins and {problem_of(key): instance_of(pin) for key, pin in pins.items()},
        "time_picks": time_picks,
        "batch_invariant": batch_invariant,
    }
    undo = ExitStack()
    undo.callback(_restore, current)
    current = replace(current, **{name: x for name, x in changes.items() if x is not None})
    return undo


def _restore(earlier: Settings) -> None:
    global current
    current = replace(earlier)


def problem_of(given: object) -> Problem:
    if not isinstance(given, tuple | list) or not 3 <= len(given) <= len(Problem._fields):
        raise TypeError(f"expected a gemmpick.Problem or (m, n, k), not {given!r}")
    return Problem.checked(*given)


def instance_of(given: Instance | str) -> Instance:
    instance = kernels.named().get(str(given), given)
    if not isinstance(instance, Instance):
        raise InputError(f"unknown instance {given!r}: gemmpick.candidates(a, b) lists them")
    return instance


def warn_once(message: str, topic: str | None = None) -> None:
    if (topic := topic or message) not in _warned:
        _warned.add(topic)
        warnings.warn(f"gemmpick: {message}", stacklevel=2)


def _flag(name: str) -> bool:
    value = os.environ.get(name, "").strip().lower()
    if value not in ("", "0", "false", "no", "off", "1", "true", "yes", "on"):
        raise InputError(f"{name} must be 0 or 1, not {value!r}")
    return value in ("1", "true", "yes", "on")


def _from_environment() -> Settings:
    if _flag("GEMMPICK_DISABLE"):
        return Settings(enabled=False)
    path = os.environ.get("GEMMPICK_SELECTOR")
    return Settings(
        selector=load(path) if path else None,
        time_picks=_flag("GEMMPICK_TIME_PICKS"),
        batch_invariant=_flag("GEMMPICK_BATCH_INVARIANT"),
    )


current = _from_environment()
