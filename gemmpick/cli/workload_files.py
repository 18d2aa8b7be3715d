"""What the options `--workload` and `--exclude` do with their files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gemmpick.cli.output import remarks
from gemmpick.problem import InputError
from gemmpick.workloads import Workload, read_workload


def load_workload(
    paths: Sequence[Path], layout: str = "rc", dtype: str = "bfloat16", **model_options: Any
) -> Workload:
    """Read the files, and say on standard error what was skipped or assumed."""
    workload = read_workload(paths, layout=layout, dtype=dtype, **model_options)
    for note in workload.notes:
        remarks.print(f"note: {note}")
    return workload


def token_counts(option: str) -> list[int]:
    """`--tokens 1,16,512`."""
    words = option.replace(",", " ").split()
    if not words or not all(word.isdecimal() and len(word) < 20 for word in words):
        raise InputError(f"--tokens takes whole numbers such as 1,16,512, not {option!r}")
    if any(word[0] == "0" and len(word) > 1 for word in words):
        raise InputError(f"--tokens takes no thousands separators: {option!r}")
    return list(map(int, words))


def shapes_in(paths: Sequence[Path] | None) -> set[tuple[int, int, int]]:
    return {problem[:3] for problem in read_workload(paths).counts} if paths else set()
