"""The timings of one kernel on one card, in a small JSON file for each key."""

import json
import math
import warnings
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from gemmpick.autotuning.call import Medians, Milliseconds
from gemmpick.autotuning.fingerprint import Fingerprint
from gemmpick.autotuning.identity import digest_of
from gemmpick.core.key import Key
from gemmpick.files import replacing

# What reading JSON of the wrong form can raise.
DAMAGE = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)
_MOST_KEYS_READ = 1000


class KeyTimings(NamedTuple):
    milliseconds: dict[str, Milliseconds]  # by the config's name
    fingerprint: Fingerprint | None  # of the call that was timed


def read(folder: Path, key: Key) -> KeyTimings | None:
    """A damaged file counts as absent, so the key is timed again."""
    try:
        stored = json.loads(_path(folder, key).read_bytes())
        return KeyTimings(_times_in(stored), Fingerprint.from_json(stored.get("fingerprint")))
    except (OSError, *DAMAGE):
        return None


def read_medians(folder: Path) -> dict[Key, Medians]:
    """Of the keys in the folder, or of some where there are very many."""
    found = {}
    with suppress(OSError):
        for path in islice(folder.glob("*.json"), _MOST_KEYS_READ):
            with suppress(OSError, *DAMAGE):
                stored = json.loads(path.read_bytes())
                found[Key.checked(stored["key"])] = medians_of(_times_in(stored))
    return found


def medians_of(times: Mapping[str, Milliseconds]) -> Medians:
    return {name: own[0] for name, own in times.items()}


def write(folder: Path, key: Key, timings: KeyTimings) -> None:
    finite = {name: x if math.isfinite(x[0]) else None for name, x in timings.milliseconds.items()}
    content = {"key": key.as_dict(), "milliseconds": finite, "fingerprint": timings.fingerprint}
    try:
        with replacing(_path(folder, key)) as draft:
            draft.write_text(json.dumps(content))
    except OSError as error:
        message = f"gemmpick: timings cannot be stored in {folder}: {error.strerror}"
        warnings.warn(message, stacklevel=1)


def _times_in(stored: Any) -> dict[str, Milliseconds]:
    return {name: checked(own) for name, own in stored["milliseconds"].items()}


def checked(times: Any) -> Milliseconds:
    if times is None:
        return [math.inf]
    if not times or not all(type(ms) in (int, float) and 0 <= ms < math.inf for ms in times):
        raise ValueError("these are not times")
    return list(map(float, times))


def _path(folder: Path, key: Key) -> Path:
    return folder / f"{digest_of([json.dumps(key)])}.json"
