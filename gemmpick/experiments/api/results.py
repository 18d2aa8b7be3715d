"""What the functions return. `as_dict()` is what the command prints with `--json`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

if TYPE_CHECKING:
    from gemmpick.selector import Selector

Figures = TypeVar("Figures", "Efficiency", "Speedup", "PredictionError")


class Efficiency(NamedTuple):
    """Tuned time over picked time."""

    mean: float
    p10: float
    p1: float
    min: float


class Speedup(NamedTuple):
    """The vendor's time over the picked time."""

    geomean: float
    min: float
    share_slower: float  # by more than 5%


class PredictionError(NamedTuple):
    """Of the pick's predicted time, relative to its measured one."""

    median: float
    p90: float


class Summary:
    """Figures over some problems. One that the timings cannot support is None."""

    def __init__(self, report: Mapping[str, Any]) -> None:
        self._report = report
        self.problems: int = report["problems"]
        self.efficiency = _figures(Efficiency, report.get("efficiency"))
        self.speedup = _figures(Speedup, report.get("speedup"))
        self.by: dict[str, dict[str, Summary]] = {
            grouping: _summaries(groups) for grouping, groups in report.get("by", {}).items()
        }

    def as_dict(self) -> dict[str, Any]:
        return deepcopy(dict(self._report))

    def __repr__(self) -> str:
        figures = f"efficiency={self.efficiency}, speedup={self.speedup}"
        return f"{type(self).__name__}(problems={self.problems}, {figures})"


class Evaluation(Summary):
    def __init__(self, report: Mapping[str, Any]) -> None:
        super().__init__(report)
        self.scored_on: str = report["scored_on"]  # held_out, training or all
        self.prediction_error = _figures(PredictionError, report.get("prediction_error"))
        self.baselines = _summaries(report.get("baselines", {}))
        self.hit_rate: dict[str, float] | None = report.get("hit_rate")  # of a table of winners


class Comparison:
    """The difference, the wins and the losses are those of `b` against `a`."""

    def __init__(self, report: Mapping[str, Any]) -> None:
        self._report = report
        self.a, self.b = Evaluation(report["a"]), Evaluation(report["b"])
        self.changed: int = report["changed"]  # picks
        self.difference: float = report["difference"]  # in mean efficiency
        self.standard_error: dict[str, float | None] = report["standard_error"]
        self.wins: list[dict[str, Any]] = report["wins"]
        self.losses: list[dict[str, Any]] = report["losses"]

    def as_dict(self) -> dict[str, Any]:
        return deepcopy(dict(self._report))

    def __repr__(self) -> str:
        return f"Comparison(a={self.a}, b={self.b}, changed={self.changed})"


class BenchResult(Summary):
    def __init__(self, report: Mapping[str, Any]) -> None:
        super().__init__(report)
        self.wrong: int = report["wrong"]
        self.failed: int = report["failed"]
        self.partial: bool = report.get("partial", False)  # Ctrl-C ended the timing
        self.results: list[dict[str, Any]] = report["results"]  # a row for each problem


@dataclass(frozen=True)
class TrainResult:
    selector: Selector
    evaluation: Evaluation
    run_id: str | None  # None only on the error that says why it could not be logged
    path: Path | None

    def as_dict(self) -> dict[str, Any]:
        where = {"selector": self.path and str(self.path), "run_id": self.run_id}
        return self.evaluation.as_dict() | where


@dataclass(frozen=True)
class CollectResult:
    paths: list[Path]  # a dataset for each model of GPU
    measured: int  # problems
    remaining: int
    outcomes: dict[str, int]  # of the new measurements

    def as_dict(self) -> dict[str, Any]:
        return deepcopy(vars(self)) | {"paths": list(map(str, self.paths))}


class TuneResult:
    def __init__(self, report: Mapping[str, Any], selector: Selector) -> None:
        self._report = report
        self.selector = selector  # what serves the card now: the new one, if it was promoted
        self.promoted: bool = report["promoted"]
        self.path = Path(report["selector"]) if self.promoted else None
        self.version: int = report["version"]
        self.run_id: str = report["run_id"]
        self.audit = Summary(report) if report["scored_on"] == "audit" else None
        self.workload = Summary(report["workload"]) if "workload" in report else None

    def as_dict(self) -> dict[str, Any]:
        return deepcopy(dict(self._report))

    def __repr__(self) -> str:
        return f"TuneResult(promoted={self.promoted}, audit={self.audit}, workload={self.workload})"


@dataclass(frozen=True)
class Registration:
    name: str
    version: int
    run_id: str

    def as_dict(self) -> dict[str, Any]:
        return dict(vars(self))


@dataclass(frozen=True)
class ModelVersion:
    name: str
    version: int | None  # None after a rollback from the first champion
    path: Path | None  # the file that changed


@contextmanager
def kept_on_error(result: object) -> Iterator[None]:
    """Where only saving a result fails, the error carries it as `result`."""
    try:
        yield
    except BaseException as error:
        vars(error)["result"] = result
        raise


def _figures(kind: type[Figures], found: Mapping[str, float] | None) -> Figures | None:
    return kind(*(found[name] for name in kind._fields)) if found else None


def _summaries(reports: Mapping[str, Mapping[str, Any]]) -> dict[str, Summary]:
    return {name: Summary(report) for name, report in reports.items()}
