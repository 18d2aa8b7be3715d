"""What a report shows, whether the timings were stored or live."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gemmpick.core.gpu import Gpu
from gemmpick.core.problem import Problem


class Run(NamedTuple):
    instance: str
    family: str
    us: float


class Result(NamedTuple):
    problem: Problem
    calls: int
    picked: Run
    tuned: Run | None
    vendor_us: float | None

    @property
    def efficiency(self) -> float | None:
        return self.tuned and min(1.0, self.tuned.us / self.picked.us)

    @property
    def speedup(self) -> float | None:
        return self.vendor_us and self.vendor_us / self.picked.us

    @property
    def lost_us(self) -> float:
        """Over all calls, against the faster of the tuned instance and the vendor."""
        known = (self.picked.us, self.tuned and self.tuned.us, self.vendor_us)
        return self.calls * (self.picked.us - min(filter(None, known)))


class Distribution(NamedTuple):
    """The efficiency of one way to pick, on each problem."""

    efficiency: np.ndarray
    weights: np.ndarray


class Predictions(NamedTuple):
    measured_us: np.ndarray
    predicted_us: np.ndarray


class Importance(NamedTuple):
    measure: str
    by_feature: Mapping[str, float]


@dataclass(frozen=True)
class Findings:
    title: str
    facts: Mapping[str, str]  # where the figures came from
    remarks: Sequence[str]  # what to know before reading them
    summary: Mapping[str, Any]  # as `--json` prints it
    results: Sequence[Result]
    unit: str  # what the summary's shares and means count: "calls" or "problems"
    vendor: str
    gpu: Gpu | None  # None where its peak rates are not known
    methods: Mapping[str, Distribution]  # by the keys of METHODS
    predictions: Predictions | None = None
    importance: Importance | None = None
    failures: Sequence[tuple[str, str]] = ()  # a problem, and what went wrong
    missing: Mapping[str, str] = field(default_factory=dict)  # a section, and why it is empty
    peer_remarks: Sequence[str] = ()
