"""What the runtime's benchmarks share: their results as JSON."""

import argparse
import json
import platform
from pathlib import Path

import torch

from gemmpick.kernels.versions import library_versions


def parser_for(description: str | None) -> argparse.ArgumentParser:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=description, formatter_class=formatter)
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the results here too")
    return parser


class Results:
    """The file is rewritten for each row, so a run that is stopped keeps what it has measured."""

    def __init__(self, path: Path | None) -> None:
        device = torch.cuda.get_device_name() if torch.cuda.is_available() else "CPU"
        versions = library_versions() | {"python": platform.python_version()}
        print(device, "torch", torch.__version__)
        self._path, self._rows = path, []
        self._content = {"device": device, "versions": versions, "results": self._rows}
        self._write()

    def add(self, **row: object) -> None:
        self._rows.append(row)
        self._write()

    def _write(self) -> None:
        if self._path:
            self._path.write_text(json.dumps(self._content, indent=1) + "\n")
