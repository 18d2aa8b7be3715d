"""Problems paired with a model's instances, and the features of those pairs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gemmpick.core.calculator import Calculator
from gemmpick.core.features import Features
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import VENDOR_FAMILY, Instance
from gemmpick.selector.model import LARGEST_FEATURE, LEAST_US

_PAIRS_AT_ONCE = 16_384


class Pairs(NamedTuple):
    """In order of problem. From `problem_at` on, each array has an entry for each pair.

    Where the kernel that the vendor would run is known, it is one more pair, the problem's last.
    That pair has the kernel's parameters, and is predicted as an instance of its family.
    """

    problems: Sequence[Any]
    gpu: Gpu
    baseline_parameters: np.ndarray  # with a column for each problem
    problem_at: np.ndarray
    instance_at: np.ndarray  # the vendor's, for its known kernel
    modelled_at: np.ndarray  # the instance whose rates and trees predict the pair
    is_baseline: np.ndarray  # the vendor's known kernel
    is_twin: np.ndarray  # an instance that is that very kernel

    def where(self, at: np.ndarray) -> Pairs:
        return Pairs._make([*self[:3], *(column.take(at) for column in self[3:])])


class Terms(NamedTuple):
    """What the cost model needs, for each pair."""

    counts: np.ndarray
    mode: np.ndarray
    floor: np.ndarray


class _Stage(NamedTuple):
    calculator: Calculator
    rows: list[int]  # of the parameters that it reads
    parameters: np.ndarray  # their values, in a row for each instance


class FeatureMaker:
    """The terms are computed for every legal pair, and the named features only for a shortlist."""

    def __init__(
        self, features: Features, instances: Sequence[Instance], knows_baselines: bool = True
    ) -> None:
        self._instances, self._knows_baselines = instances, knows_baselines
        self._rows = {name: row for row, name in enumerate(features.parameters)}
        columns = list(features.parameters.values())
        self._parameters = np.array(columns, float).reshape(len(columns), len(instances))
        terms = [place for places in features.terms.values() for place in places]
        self._terms = self._stage(features, [*terms, features.mode, features.floor])
        self._named = self._stage(features, [*features.named.values(), features.margin])
        self.is_vendor = np.array([each.family == VENDOR_FAMILY for each in instances])

    def of_one(
        self, problem: Any, gpu: Gpu, instance_at: np.ndarray, baseline: Instance | None = None
    ) -> Pairs:
        problem_at = np.zeros(len(instance_at), np.intp)
        return self._pairs([problem], gpu, problem_at, instance_at, [baseline])

    def of_many(
        self,
        problems: Sequence[Any],
        gpu: Gpu,
        wanted: np.ndarray,
        baselines: Sequence[Instance | None] = (),
    ) -> Iterator[tuple[int, Pairs]]:
        """A few problems at a time, with the position of the first. `wanted` marks the pairs."""
        totals = np.cumsum(np.count_nonzero(wanted, axis=1)) // _PAIRS_AT_ONCE
        starts = np.flatnonzero(np.diff(totals, prepend=-1)).tolist()
        for start, stop in zip(starts, [*starts[1:], len(problems)], strict=False):
            problem_at, instance_at = np.nonzero(wanted[start:stop])
            if len(problem_at):
                some, known = problems[start:stop], baselines[start:stop]
                yield start, self._pairs(some, gpu, problem_at, instance_at, known)

    def terms(self, pairs: Pairs) -> Terms:
        rows = self._computed(self._terms, pairs)
        return Terms(rows[:-2], rows[-2], np.fmax(rows[-1], LEAST_US))

    def named(self, pairs: Pairs) -> tuple[np.ndarray, np.ndarray]:
        """The named features, and the vendor's margin."""
        rows = self._computed(self._named, pairs)
        return rows[:-1].astype(np.float32), rows[-1]

    def _stage(self, features: Features, results: Sequence[int]) -> _Stage:
        calculator = Calculator(features.steps, results)
        rows = [self._rows[name] for name in calculator.parameter_names]
        return _Stage(calculator, rows, self._parameters[rows].T.copy())

    @np.errstate(all="ignore")
    def _computed(self, stage: _Stage, pairs: Pairs) -> np.ndarray:
        values = stage.parameters.take(pairs.modelled_at, 0).T.copy()
        if len(at := np.flatnonzero(pairs.is_baseline)):
            values[:, at] = pairs.baseline_parameters[stage.rows][:, pairs.problem_at[at]]
        parameters = dict(zip(stage.calculator.parameter_names, values, strict=True))
        rows = stage.calculator.of_pairs(pairs.problems, pairs.gpu, pairs.problem_at, parameters)
        if rows.size and not -LARGEST_FEATURE <= rows.min() <= rows.max() <= LARGEST_FEATURE:
            # `fmin` also replaces NaN.
            np.maximum(np.fmin(rows, LARGEST_FEATURE, out=rows), -LARGEST_FEATURE, out=rows)
        return rows

    def _pairs(
        self,
        problems: Sequence[Any],
        gpu: Gpu,
        problem_at: np.ndarray,
        instance_at: np.ndarray,
        baselines: Sequence[Instance | None],
    ) -> Pairs:
        is_known = self._knows_baselines and any(baselines)
        vendor_pairs = np.flatnonzero(self.is_vendor[instance_at]) if is_known else ()
        known = [
            (problem_at[pair], instance_at[pair], template, baseline)
            for pair in vendor_pairs
            if (baseline := baselines[problem_at[pair]])
            if (template := self._template(baseline, instance_at[pair])) is not None
        ]
        parameters = np.zeros((len(self._rows), len(problems)))
        if not known:
            none = np.zeros(len(instance_at), bool)
            return Pairs(
                problems, gpu, parameters, problem_at, instance_at, instance_at, none, none
            )
        twin_of = np.full(len(problems), -1)
        for at, _, template, baseline in known:
            twin_of[at] = self._columns.get(baseline, -1)
            parameters[:, at] = self._parameters[:, template]
            for name, value in baseline.settings:
                for row in filter(self._rows.__contains__, (name, f"param_{name}")):
                    parameters[self._rows[row], at] = value
        own, vendors, templates, _ = zip(*known, strict=True)
        problem_at = np.concatenate([problem_at, own])
        order = problem_at.argsort(kind="stable")
        problem_at, is_baseline = problem_at[order], order >= len(instance_at)
        modelled_at = np.concatenate([instance_at, templates])[order]
        instance_at = np.concatenate([instance_at, vendors])[order]
        is_twin = instance_at == twin_of[problem_at]
        columns = problem_at, instance_at, modelled_at, is_baseline, is_twin
        return Pairs(problems, gpu, parameters, *columns)

    def _template(self, baseline: Instance, vendor: int) -> int | None:
        """The instance that the kernel is described as, but for the values of its parameters."""
        if baseline.family == VENDOR_FAMILY:
            return vendor
        return self._templates.get((baseline.family, frozenset(baseline.params)))

    @cached_property
    def _columns(self) -> dict[Instance, int]:
        return {instance: column for column, instance in enumerate(self._instances)}

    @cached_property
    def _templates(self) -> dict[tuple[str, frozenset[str]], int]:
        return {(x.family, frozenset(x.params)): column for x, column in self._columns.items()}
