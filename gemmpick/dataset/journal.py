"""PATH.journal: a header line, then one line of JSON for each sweep not yet in the dataset file."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, cast

from gemmpick.core.errors import InputError
from gemmpick.core.gpu import Gpu
from gemmpick.core.key import Key
from gemmpick.core.operation import AnyProblem
from gemmpick.core.problem import Problem, Variant
from gemmpick.dataset.content import Dataset
from gemmpick.dataset.header import OPENING, Header, damage_reported
from gemmpick.dataset.records import Measurement, Outcome, Setup, Sweep


def beside(path: Path) -> Path:
    return path.with_name(f"{path.name}.journal")


def line_of(sweep: Sweep) -> bytes:
    return json.dumps(sweep._asdict(), separators=(",", ":"), default=float).encode() + b"\n"


def read(path: Path) -> Dataset | None:
    """The sweeps in the journal at `path`, or None if there are none."""
    try:
        file = path.open("rb")
    except FileNotFoundError:
        return None
    with file:
        opening = file.read(len(OPENING))
        if not OPENING.startswith(opening):
            raise InputError(f"{path} is not a gemmpick journal: move it away")
        # A line without its end was being written when the collector stopped.
        first = opening + file.readline()
        if not first.endswith(b"\n"):
            return None
        header = Header.decoded(first, path)
        setup = Setup(cast(Gpu, header.gpu), header.versions, header.method)
        with damage_reported(path, "a sweep"):
            dataset = Dataset.from_sweeps(setup, header.instances.values(), _sweeps(file, path))
    return dataset if dataset.problems else None


def _sweeps(lines: Iterable[bytes], path: Path) -> Iterator[Sweep]:
    outcomes = {outcome.value: outcome for outcome in Outcome}
    for number, line in enumerate(lines, start=2):
        if not line.endswith(b"\n"):
            return
        with damage_reported(path, f"line {number}, which you may delete,"):
            data = json.loads(line)
            data["problem"] = _problem_from_json(data["problem"])
            data["measurements"] = tuple(
                Measurement(name, outcomes[outcome], *rest)
                for name, outcome, *rest in data["measurements"]
            )
            yield Sweep(**data)


def _problem_from_json(fields: list[Any]) -> AnyProblem:
    """The `Problem` or `Key` that `json` wrote as a list."""
    if len(fields) == len(Key._fields):
        return Key.checked(dict(zip(*fields, strict=True)))
    *plain, variant = fields
    return Problem.checked(*plain, variant=Variant(*variant))  # type: ignore[misc]
