"""Scoring any way of ranking instances against stored timings."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from gemmpick.core.errors import InputError
from gemmpick.kernels import operation_of
from gemmpick.models.timings import Timings
from gemmpick.selector.file import SelectorFile
from gemmpick.selector.picking import Selector

SLOWER = 1.05  # a pick this much slower than the vendor is a loss
_LIKELY_ENOUGH = 16  # so much of a ranking nearly always has an instance that was timed


@dataclass(frozen=True, eq=False)
class Scores:
    """An entry for each problem on which some ranked instance was timed."""

    timings: Timings
    first: np.ndarray  # the column of the first choice
    picked: np.ndarray  # of the best-ranked instance that was timed

    @classmethod
    def of(cls, timings: Timings, costs: np.ndarray) -> Scores:
        """`costs` has one for each row. The lowest is picked, and infinity means not ranked."""
        picked = timings.least(np.where(timings.timed, costs, np.inf))
        return cls(timings, picked, picked).where(picked >= 0)

    @classmethod
    def of_selector(
        cls, timings: Timings, file: SelectorFile, with_baselines: bool = True
    ) -> Scores:
        """Instances are matched by name. `first` is -1 for one that the timings do not have.

        By default the selector is told each problem's baseline, as it is at run time.
        """
        selector = Selector(file)
        column_of = {instance.name: column for column, instance in enumerate(timings.instances)}
        first, picked = np.full((2, len(timings.problems)), -1)
        for at, problem in enumerate(timings.problems):
            baseline = timings.baselines[at] if with_baselines else None
            for top in (_LIKELY_ENOUGH, None):
                ranked = selector.ranking(problem, top=top, baseline=baseline)
                columns = np.array([column_of.get(each.name, -1) for each in ranked], np.intp)
                first[at] = columns[0] if ranked else -1
                if len(timed := columns[timings.timed_row_of(at, columns) >= 0]):
                    picked[at] = timed[0]
                    break
        scores = cls(timings, first, picked).where(picked >= 0)
        if not len(scores):
            raise InputError(
                f"nothing to score: no instance that the selector ranks, such as "
                f"{file.instances[0].name!r}, was timed on these problems. The dataset has "
                f"instances such as {timings.instances[0].name!r}. Give --selector a file that "
                "was trained on the same instances, layouts and dtypes"
            )
        return scores

    def __len__(self) -> int:
        return len(self.picked)

    def where(self, keep: np.ndarray) -> Scores:
        return Scores(self.timings.where(keep), self.first[keep], self.picked[keep])

    @property
    def tuned(self) -> np.ndarray:
        return self.timings.least(self.timings.time_us)

    def us(self, columns: np.ndarray | int) -> np.ndarray:
        """From the timing that did not choose the winner, if there is one. Infinite if untimed."""
        rows = self.timings.timed_row_of(np.arange(len(self)), columns)
        return np.where(rows >= 0, self.timings.score_us[rows], np.inf)

    @property
    def efficiency(self) -> np.ndarray:
        return np.minimum(self.us(self.tuned) / self.us(self.picked), 1)

    def share(self, marked: np.ndarray) -> float:
        return float(np.average(marked, weights=self.timings.counts))

    def summary(self) -> dict[str, Any]:
        summary: dict[str, Any] = {
            "problems": len(self),
            "efficiency": efficiency_figures(self.efficiency, self.timings.counts),
        }
        vendor = self.timings.vendor
        if vendor is None:
            return summary
        comparable = self.timings.comparable_with_vendor
        if (compared := np.isfinite(self.us(vendor)) & comparable).any():
            summary["speedup"] = self.where(compared)._against(vendor)
        if left_out := int((~comparable).sum()):
            summary[operation_of(self.timings.problems[0]).incomparable] = left_out
        return summary

    def _against(self, vendor: int) -> dict[str, float]:
        speedup = self.us(vendor) / self.us(self.picked)
        tuned = self.us(vendor) / self.us(self.tuned)
        return {
            "geomean": float(np.exp(self.share(np.log(speedup)))),
            "tuned_geomean": float(np.exp(self.share(np.log(tuned)))),
            "min": float(speedup.min()),
            "share_slower": self.share(speedup < 1 / SLOWER),
        }


def efficiency_figures(efficiency: np.ndarray, counts: np.ndarray) -> dict[str, float]:
    return {
        "mean": float(np.average(efficiency, weights=counts)),
        "p10": quantile(efficiency, counts, 0.1),
        "p1": quantile(efficiency, counts, 0.01),
        "min": float(efficiency.min()),
    }


def quantile(values: np.ndarray, counts: np.ndarray, share: float) -> float:
    """As `np.quantile(np.repeat(values, counts), share)`, without the memory."""
    order = np.argsort(values)
    ends = np.cumsum(counts[order], dtype=float)
    place = share * (ends[-1] - 1)
    below, above = values[order][np.searchsorted(ends[:-1], [place // 1, place // 1 + 1], "right")]
    return float(below + (above - below) * (place % 1))
