"""What the user has asked of the tuner, through the environment."""

import os
from enum import Enum, auto
from pathlib import Path

from gemmpick.core.errors import InputError


class Mode(Enum):
    OFF = auto()  # `gemmpick.autotune` then works as with TIME
    TIME = auto()
    PREDICT = auto()


_MODES = {
    **dict.fromkeys(("", "0", "false", "no", "off"), Mode.OFF),
    **dict.fromkeys(("1", "true", "yes", "on"), Mode.TIME),
    "predict": Mode.PREDICT,
}


def mode() -> Mode:
    value = os.environ.get("GEMMPICK_AUTOTUNE", "")
    if (found := _MODES.get(value.strip().lower())) is None:
        raise InputError(f"GEMMPICK_AUTOTUNE must be 0, 1 or predict, not {value!r}")
    return found


def export_folder() -> Path | None:
    if not (value := os.environ.get("GEMMPICK_AUTOTUNE_EXPORT")):
        return None
    if mode() is Mode.PREDICT:
        raise InputError("GEMMPICK_AUTOTUNE_EXPORT needs timings: set GEMMPICK_AUTOTUNE to 1")
    return Path(value)


def named_folder() -> Path | None:
    """An exported folder to read."""
    if not (value := os.environ.get("GEMMPICK_AUTOTUNE_FOLDER")):
        return None
    if not Path(value).is_dir():
        raise InputError(f"GEMMPICK_AUTOTUNE_FOLDER must name a folder, and {value!r} is none")
    return Path(value)
