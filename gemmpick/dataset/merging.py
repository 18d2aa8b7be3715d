"""Joining datasets, and refusing to where their timings cannot be compared."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from gemmpick.core.errors import InputError
from gemmpick.core.instance import Instance
from gemmpick.dataset.content import EXTERNAL, TEXT_COLUMNS, TIME_COLUMNS, Dataset
from gemmpick.dataset.records import Setup

_MUST_AGREE = ("torch", "triton", "cublas")
_INCOMPARABLE = "Timings that differ in this cannot be compared: keep them in separate datasets"


def merge(datasets: Sequence[Dataset], names: Sequence[str] = ()) -> Dataset:
    """One dataset of them all. A repeated problem and instance keeps its last row.

    `names` says what to call each dataset in messages.
    """
    if not datasets:
        raise InputError("there is no dataset to read")
    if len(datasets) == 1:
        return datasets[0]
    names = names or [f"dataset {number + 1}" for number in range(len(datasets))]
    digests: dict[str, tuple[str, str]] = {}
    for name, dataset in zip(names, datasets, strict=True):
        check_comparable(datasets[0], dataset, (names[0], name))
        for family, digest in dataset.code.items():
            first_name, first_digest = digests.setdefault(family, (name, digest))
            if digest != first_digest:
                raise InputError(
                    f"the code of the {family} kernels is {first_digest} in {first_name} but "
                    f"{digest} in {name}. Run `gemmpick collect` again on the older dataset"
                )
    joined = _joined(datasets)
    # The last row of a pair is kept, so the rows of outdated code go first.
    fresh_last = np.argsort(joined.is_fresh(), kind="stable")
    return replace(joined, rows=joined.rows.iloc[fresh_last]).tidied()


def updated(old: Dataset, new: Dataset) -> Dataset:
    """`old` with the rows of `new`, whose code is now the newest."""
    return _joined([old, new]).tidied()


def check_comparable(one: Dataset | Setup, other: Dataset | Setup, names: tuple[str, str]) -> None:
    def difference(what: str, left: object, right: object) -> str:
        return f"{what} is {left} in {names[0]} but {right} in {names[1]}"

    for (what, left), right in zip(
        _must_match(one).items(), _must_match(other).values(), strict=True
    ):
        if left != right:
            raise InputError(f"{difference(what, left, right)}. {_INCOMPARABLE}")
    for library in sorted(one.versions.keys() & other.versions.keys()):
        versions = one.versions[library], other.versions[library]
        if not set(versions[1].split(", ")) <= set(versions[0].split(", ")):
            warnings.warn(difference(f"the {library} version", *versions), stacklevel=2)


def versions_of(setups: Sequence[Dataset | Setup]) -> dict[str, str]:
    """Every version of each library."""
    versions: dict[str, set[str]] = {}
    for setup in setups:
        for library, version in setup.versions.items():
            versions.setdefault(library, set()).update(version.split(", "))
    return {library: ", ".join(sorted(seen)) for library, seen in versions.items()}


def _must_match(setup: Dataset | Setup) -> dict[str, str]:
    gpu = setup.gpu
    return {
        "the GPU": f"{gpu.name} ({gpu.sms} SMs)" if gpu else "unknown (timings from elsewhere)",
        "the timing method": setup.method,
    } | {f"the {name} version": setup.versions.get(name, "unknown") for name in _MUST_AGREE}


def _joined(datasets: Sequence[Dataset]) -> Dataset:
    """The datasets end to end, not yet tidied."""
    datasets = [dataset for dataset in datasets if dataset.problems] or datasets[:1]
    tables = [dataset.rows for dataset in datasets]
    starts = accumulate((len(dataset.problems) for dataset in datasets), initial=0)
    positions = [rows["problem"] + start for rows, start in zip(tables, starts, strict=False)]
    rows = pd.DataFrame(
        {"problem": np.concatenate(positions)}
        | {name: union_categoricals([rows[name] for rows in tables]) for name in TEXT_COLUMNS}
        | {name: np.concatenate([rows[name] for rows in tables]) for name in TIME_COLUMNS}
    )
    return Dataset(
        datasets[0].gpu,
        versions_of(datasets),
        datasets[0].method,
        _instances(datasets),
        [problem for dataset in datasets for problem in dataset.problems],
        np.concatenate([dataset.counts for dataset in datasets]),
        rows,
        [conditions for dataset in datasets for conditions in dataset.conditions],
        {family: digest for dataset in datasets for family, digest in dataset.code.items()},
    )


def _instances(datasets: Sequence[Dataset]) -> dict[str, Instance]:
    instances: dict[str, Instance] = {}
    for dataset in datasets:
        for name, instance in dataset.instances.items():
            earlier = instances.get(name, instance)
            if dataset.method == EXTERNAL and earlier.params != instance.params:
                raise InputError(
                    f"the instance {name!r} has the parameters {earlier.params} in one dataset "
                    f"and {instance.params} in another: give different kernels different names"
                )
            if dataset.method == EXTERNAL:  # the bounds that any of the tables stated
                bounds = tuple(sorted({*earlier.legality.bounds, *instance.legality.bounds}))
                instance = instance._replace(legality=instance.legality._replace(bounds=bounds))
            instances[name] = instance
    return instances
