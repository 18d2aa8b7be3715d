"""The timings of one kernel on one card, in a small JSON file for each key."""

import json
import math
import warnings
from pathlib import Path
from typing import Any, NamedTuple

from gemmpick.autotuning.call import Milliseconds
from gemmpick.autotuning.fingerprint import Fingerprint
from gemmpick.autotuning.identity import digest_of
from gemmpick.core.key import Key
from gemmpick.files import replacing

# What reading JSON of the wrong form can raise.
DAMAGE = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


class KeyTimings(NamedTuple):
    milliseconds: dict[str, Milliseconds]  # by the config's name
    fingerprint: Fingerprint | None  # of the call that was timed


def read(folder: Path, key: Key) -> KeyTimings | None:
    """A damaged file counts as absent, so the key is timed again."""
    try:
        stored = json.loads(_path(folder, key).read_bytes())
        times = {name: _checked(own) for name, own in stored["milliseconds"].items()}
        return KeyTimings(times, Fingerprint.from_json(stored.get("fingerprint")))
    except (OSError, *DAMAGE):
        return None


def write(folder: Path, key: Key, timings: KeyTimings) -> None:
    finite = {name: x if math.isfinite(x[0]) else None for name, x in timings.milliseconds.items()}
    content = {"key": key.as_dict(), "milliseconds": finite, "fingerprint": timings.fingerprint}
    try:
        with replacing(_path(folder, key)) as draft:
            draft.write_text(json.dumps(content))
    except OSError as error:
        message = f"gemmpick: timings cannot be stored in {folder}: {error.strerror}"
        warnings.warn(message, stacklevel=1)


def _checked(times: Any) -> Milliseconds:
    if times is None:
        return [math.inf]
    if not times or not all(type(ms) in (int, float) and 0 <= ms < math.inf for ms in times):
        raise ValueError("these are not times")
    return list(map(float, times))


def _path(folder: Path, key: Key) -> Path:
    return folder / f"{digest_of([json.dumps(key)])}.json"
