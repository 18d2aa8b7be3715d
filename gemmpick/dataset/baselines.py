"""The kernel that torch ran on a problem, which is kept as JSON in the `detail` of torch's row."""

import json
from functools import lru_cache

from gemmpick.core.errors import InputError
from gemmpick.core.instance import VENDOR, Instance
from gemmpick.dataset.content import Dataset
from gemmpick.dataset.records import Outcome, Sweep


def noting_baseline(sweep: Sweep, baseline: Instance | None) -> Sweep:
    if baseline is None:
        return sweep
    detail = json.dumps([baseline.name, baseline.family, baseline.params])
    return sweep._replace(
        measurements=tuple(
            each._replace(detail=detail) if each[:2] == (VENDOR.name, Outcome.OK) else each
            for each in sweep.measurements
        )
    )


def baselines_of(dataset: Dataset) -> list[Instance | None]:
    """For each problem. None where the kernel was not known."""
    return [_baseline(detail) if detail else None for detail in dataset.vendor_details()]


@lru_cache(4096)
def _baseline(detail: str) -> Instance:
    try:
        name, family, params = json.loads(detail)
        return Instance(str(name), str(family), tuple((x, int(params[x])) for x in params))
    except (ValueError, TypeError, OverflowError, RecursionError):
        raise InputError(f"the dataset gives torch's kernel as {detail!r:.100}") from None
