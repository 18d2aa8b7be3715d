"""Opening whatever a user names as a dataset."""

import warnings
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from gemmpick.core.errors import InputError
from gemmpick.dataset import journal, parquet
from gemmpick.dataset.content import Dataset
from gemmpick.dataset.foreign.reading import read_timings
from gemmpick.dataset.merging import check_comparable, merge, updated


def load(paths: Sequence[Path], gpu: str | None = None, sms: int | None = None) -> Dataset:
    """The merged rows of these files, less those of kernel code that has changed since.

    Where timings tables hold several cards, `gpu` and `sms` choose one.
    """
    dataset = load_whole(paths, gpu, sms)
    fresh = dataset.is_fresh()
    if fresh.all():
        return dataset
    stale = dataset.rows["instance"][~fresh]
    families = sorted({dataset.instances[name].family for name in stale.unique()})
    warnings.warn(
        f"left out {len(stale):,} of {len(fresh):,} measurements, made with other code of the "
        f"{', '.join(families)} kernels than the newest. Run `gemmpick collect` on their problems "
        "to replace them",
        stacklevel=2,
    )
    return dataset.where(fresh)


def load_whole(paths: Sequence[Path], gpu: str | None = None, sms: int | None = None) -> Dataset:
    """The merged rows of these files, including those of outdated kernel code."""
    named = []  # in the order given, because later rows replace earlier ones
    for is_foreign, group in groupby(map(Path, paths), _is_foreign):
        files = list(group)
        if is_foreign:
            named.append((", ".join(map(str, files)), read_timings(files, gpu, sms)))
        else:
            named += [(str(path), _read(path)) for path in files]
    return merge([dataset for _, dataset in named], [name for name, _ in named])


def stored_at(path: Path) -> Dataset | None:
    """What the dataset file and its journal hold together; None if neither has anything."""
    # The journal first: a collector that ends meanwhile moves its rows into the file.
    pending = journal.read(journal.beside(path))
    if _is_absent_or_empty(path):
        return pending
    if not parquet.is_dataset(path):
        raise InputError(f"{path} exists and is not a gemmpick dataset: choose another name")
    saved = parquet.read(path)
    if pending is None:
        return saved
    check_comparable(saved, pending, (str(path), "its journal"))
    return updated(saved, pending)


def _is_foreign(path: Path) -> bool:
    return not _is_absent_or_empty(path) and not parquet.is_dataset(path)


def _is_absent_or_empty(path: Path) -> bool:
    return not path.exists() or (path.is_file() and path.stat().st_size == 0)


def _read(path: Path) -> Dataset:
    dataset = stored_at(path)
    if dataset is None and not path.exists():
        raise InputError(f"{path}: there is no such file")
    if dataset is None or not dataset.problems:
        raise InputError(f"{path} is empty: it holds no measurements")
    return dataset
