"""Measurements on disk, and timings from elsewhere.

pandas and pyarrow are loaded on first use, so that a measuring worker pays only for the records.
"""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from gemmpick.core.key import DENSE
from gemmpick.dataset.records import Measurement, Outcome, Setup, Sweep

if TYPE_CHECKING:
    from gemmpick.dataset.content import Dataset
    from gemmpick.dataset.loading import load
    from gemmpick.dataset.merging import merge
    from gemmpick.dataset.parquet import save
    from gemmpick.dataset.recorder import Recorder

BUNDLED = Path(__file__).parent / "bundled" / "h100.parquet"
BUNDLED_OTHER_CARD = BUNDLED.with_name("h200.parquet")  # it has the most of cuBLASLt's kernels
_FROM_THE_H100_ALONE = "block_scaled_mm", "grouped_mm"

__all__ = [
    "BUNDLED",
    "BUNDLED_OTHER_CARD",
    "Dataset",
    "Measurement",
    "Outcome",
    "Recorder",
    "Setup",
    "Sweep",
    "bundled_for",
    "load",
    "merge",
    "save",
]
_HOMES = {
    "Dataset": "content",
    "Recorder": "recorder",
    "load": "loading",
    "merge": "merging",
    "save": "parquet",
}


def bundled_for(operation: str) -> "list[Dataset]":
    """What the H100's selector has learnt from, that card's own timings first.

    Each operation but dense GEMM has a subfolder, if it has any timings.
    """
    from gemmpick.dataset.loading import load

    paths = [BUNDLED, BUNDLED_OTHER_CARD]
    if operation != DENSE:
        paths = [BUNDLED.parent / operation / path.name for path in paths]
    if operation in _FROM_THE_H100_ALONE:
        del paths[1]
    return [load([path]) for path in paths if path.exists()]


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
