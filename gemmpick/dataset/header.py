"""What a dataset file and its journal say about their rows, as JSON."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from gemmpick.core.errors import InputError
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import Instance

FORMAT_VERSION = 1
OPENING = b'{"format": "gemmpick dataset", '


class Header(NamedTuple):
    gpu: Gpu | None
    versions: dict[str, str]
    method: str
    instances: dict[str, Instance]
    code: dict[str, str]

    def encoded(self) -> bytes:
        described = {
            "version": FORMAT_VERSION,
            "gpu": self.gpu and self.gpu._asdict(),
            "versions": self.versions,
            "method": self.method,
            "instances": [instance.to_json() for instance in self.instances.values()],
            "digests": self.code,
        }
        return OPENING + json.dumps(described).encode().removeprefix(b"{")

    @classmethod
    def decoded(cls, text: bytes, path: Path) -> Header:
        with damage_reported(path, "its description"):
            data = json.loads(text)
            if data["version"] > FORMAT_VERSION:
                raise InputError(
                    f"{path} has dataset format {data['version']}, and this gemmpick reads up to "
                    f"format {FORMAT_VERSION}: upgrade gemmpick"
                )
            return cls(
                data["gpu"] and Gpu(**data["gpu"]),
                {library: str(version) for library, version in data["versions"].items()},
                data["method"],
                {one.name: one for one in map(Instance.from_json, data["instances"])},
                dict(data["digests"]),
            )


@contextmanager
def damage_reported(path: Path, part: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged: {part} cannot be read ({error})") from error
