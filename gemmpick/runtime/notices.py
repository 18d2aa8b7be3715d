"""The runtime's log, its warnings, and its variables that are on or off."""

import logging
import os
import warnings

from gemmpick.core.errors import InputError

log = logging.getLogger("gemmpick")
_warned: set[str] = set()


def warn_once(message: str, topic: str | None = None) -> None:
    if (topic := topic or message) not in _warned:
        _warned.add(topic)
        warnings.warn(f"gemmpick: {message}", stacklevel=2)


def report_failure(cause: str, instead: str) -> None:
    """Of a kernel or a native module that cannot be built or loaded."""
    if flag("GEMMPICK_STRICT"):
        raise RuntimeError(f"gemmpick: {cause} (GEMMPICK_STRICT is set)")
    warn_once(f"{instead}, because {cause}", "failure")


def flag(name: str) -> bool:
    value = os.environ.get(name, "").strip().lower()
    if value not in ("", "0", "false", "no", "off", "1", "true", "yes", "on"):
        raise InputError(f"{name} must be 0 or 1, not {value!r}")
    return value in ("1", "true", "yes", "on")
