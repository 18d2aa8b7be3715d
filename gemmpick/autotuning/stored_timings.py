"""The timings of one kernel on one card, in a small JSON file for each key."""

import json
import math
import warnings
from collections.abc import Mapping
from pathlib import Path

from gemmpick.core.key import Key
from gemmpick.files import replacing
from gemmpick.autotuning.identity import digest_of

Milliseconds = list[float]  # the median first; infinite for a config that cannot run


def read(folder: Path, key: Key) -> dict[str, Milliseconds]:
    """By the name of the config. A damaged file counts as absent, so the key is timed again."""
    try:
        stored = json.loads(_path(folder, key).read_bytes())["milliseconds"]
        return {name: [float(ms) for ms in own or [math.inf]] for name, own in stored.items()}
    except (AttributeError, KeyError, OSError, TypeError, ValueError):
        return {}


def write(folder: Path, key: Key, timings: Mapping[str, Milliseconds]) -> None:
    finite = {name: own if math.isfinite(own[0]) else None for name, own in timings.items()}
    try:
        with replacing(_path(folder, key)) as draft:
            draft.write_text(json.dumps({"key": key.as_dict(), "milliseconds": finite}))
    except OSError as error:
        message = f"gemmpick: timings cannot be stored in {folder}: {error.strerror}"
        warnings.warn(message, stacklevel=1)


def _path(folder: Path, key: Key) -> Path:
    return folder / f"{digest_of([json.dumps(key)])}.json"
