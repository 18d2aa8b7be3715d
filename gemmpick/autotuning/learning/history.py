"""What earlier runs of `learn` left: a dataset, and beside it the call that gave each key."""

import json
import warnings
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from gemmpick.autotuning.fingerprint import Fingerprint
from gemmpick.autotuning.stored_timings import DAMAGE
from gemmpick.core.errors import InputError
from gemmpick.core.key import Key
from gemmpick.dataset import Measurement, Outcome, journal
from gemmpick.dataset.loading import stored_at

_DTYPES = {str(value): value for value in vars(torch).values() if isinstance(value, torch.dtype)}


class History:
    def __init__(self, dataset: Path) -> None:
        self.rows = _stored_rows(dataset)  # by key, as they were before this run
        self.checked: set[Key] = set()  # by this run
        self._path = dataset.with_suffix(".calls")  # a line of JSON each; a key's last counts
        self._calls: dict[str, tuple[Any, Fingerprint | None]] = {}
        for line in self._path.read_bytes().splitlines() if self._path.is_file() else ():
            with suppress(*DAMAGE):
                key, arguments, fingerprint = json.loads(line, object_hook=_decoded)
                self._calls[key] = arguments, Fingerprint.from_json(fingerprint)

    def arguments(self) -> list[Mapping[str, Any]]:
        """Those that gave the stored keys, where JSON could hold them."""
        calls = (self._calls[str(key)] for key in self.rows if str(key) in self._calls)
        return [arguments for arguments, _ in calls if isinstance(arguments, dict)]

    def valid_times(self, key: Key, fingerprint: Fingerprint) -> dict[str, Measurement]:
        """By the config's name. Empty if the configs are now launched in another way."""
        _, earlier = self._calls.get(str(key), (None, None))
        rows = () if fingerprint.has_changed_since(earlier) else self.rows.get(key, ())
        return {row.instance: row for row in rows if row.outcome is Outcome.OK}

    def add(self, key: Key, arguments: Mapping[str, Any], fingerprint: Fingerprint) -> None:
        self.checked.add(key)
        call = dict(arguments) if _survives_json(dict(arguments)) else None, fingerprint
        if call != self._calls.get(str(key)):
            with self._path.open("a") as file:
                # The line break comes first, so that a line that was cut short spoils no other.
                file.write("\n" + json.dumps([str(key), *call], default=_encoded))


def _stored_rows(path: Path) -> dict[Any, tuple[Measurement, ...]]:
    """Files that cannot be read are renamed, so that their keys are measured again."""
    suspects = [each for each in (path, journal.beside(path)) if each.exists()]
    while True:
        try:
            dataset = stored_at(path)
            return {each.problem: each.measurements for each in dataset.sweeps()} if dataset else {}
        except InputError as error:
            suspect = suspects.pop()
            aside = suspect.replace(f"{suspect}.damaged")
            warnings.warn(f"{suspect.name} is set aside as {aside}, since {error}", stacklevel=2)


def _survives_json(value: Any) -> bool:
    try:
        return json.loads(json.dumps(value, default=_encoded), object_hook=_decoded) == value
    except (TypeError, ValueError):
        return False


def _encoded(value: Any) -> dict[str, str]:
    if not isinstance(value, torch.dtype):
        raise TypeError(f"JSON cannot hold a {type(value).__name__}")
    return {"torch.dtype": str(value)}


def _decoded(data: dict[str, Any]) -> Any:
    return _DTYPES[data["torch.dtype"]] if "torch.dtype" in data else data
