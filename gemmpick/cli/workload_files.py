"""What the options `--workload` and `--exclude` do with their files."""

from collections.abc import Sequence
from pathlib import Path

from gemmpick.cli.output import remarks
from gemmpick.workloads import Workload, read_workload


def load_workload(paths: Sequence[Path], layout: str = "rc", dtype: str = "bfloat16") -> Workload:
    """Read the files, and say on standard error what was skipped or assumed."""
    workload = read_workload(paths, layout=layout, dtype=dtype)
    for note in workload.notes:
        remarks.print(f"note: {note}")
    return workload


def shapes_in(paths: Sequence[Path] | None) -> set[tuple[int, int, int]]:
    return {problem[:3] for problem in read_workload(paths).counts} if paths else set()
