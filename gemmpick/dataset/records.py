"""What the collector reports."""

from enum import StrEnum
from typing import NamedTuple

from gemmpick.core.gpu import Gpu
from gemmpick.core.problem import Problem


class Outcome(StrEnum):
    OK = "ok"
    WRONG = "wrong"
    INFEASIBLE = "infeasible"
    CRASHED = "crashed"
    TIMED_OUT = "timed_out"


class Measurement(NamedTuple):
    instance: str
    outcome: Outcome
    time_us: float | None  # winners are chosen on this
    score_us: float | None = None  # and scored on this separate timing, taken of finalists only
    digest: str = ""  # of the family's code
    detail: str = ""  # the error's text, or the kernel that torch ran


class Sweep(NamedTuple):
    """One problem, measured on some instances."""

    problem: Problem
    measurements: tuple[Measurement, ...]
    count: int = 1  # type: ignore[assignment]  # repeats in the workload; hides tuple.count
    seconds: float = 0.0
    sm_mhz: int = 0
    throttled: bool = False


class Setup(NamedTuple):
    """What made the timings."""

    gpu: Gpu
    versions: dict[str, str]  # driver, torch, triton, cuda, cublas
    method: str
