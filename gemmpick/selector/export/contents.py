"""What both exports hold, whatever their language."""

import math
import sys
from collections.abc import Collection, Iterable
from functools import cache
from importlib.resources import files
from itertools import accumulate, chain
from string import Template
from typing import Any, NamedTuple

import numpy as np

from gemmpick.core.bounded import factors_of, modulus_of
from gemmpick.core.formulas import Formula, floor
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import Instance
from gemmpick.core.steps import INSTANCE, needed_for
from gemmpick.selector.export.dense import DenseProblems
from gemmpick.selector.export.keys import KeyProblems
from gemmpick.selector.export.program import Program
from gemmpick.selector.file import SelectorFile
from gemmpick.selector.model import (
    LARGEST_FEATURE,
    LEAST_US,
    LOG_OFFSET,
    MOST_DEVIATIONS,
    Model,
    Network,
)
from gemmpick.selector.ranges import doublings_formula
from gemmpick.selector.scorer import Scorer
from gemmpick.selector.stored_winners import UNLIKE, in_order

_CONSTANTS = {
    "largest": LARGEST_FEATURE,
    "least_us": LEAST_US,
    "log_offset": LOG_OFFSET,
    "most_deviations": MOST_DEVIATIONS,
    "unlike": UNLIKE,
}


class ExportedModel(NamedTuple):
    model: Model
    kinds: str
    terms: tuple[list[str], list[str]]  # as `Program.written` gives them, and then the mode
    named: tuple[list[str], list[str]]  # and then the floor and the vendor's margin
    far_slot: int  # of the doublings by which the problem is far
    arrays: dict[str, np.ndarray]  # those that both languages lay out alike
    network: Network


class Contents:
    """A slot is a place in `shared`. A set of kinds is text, with a "1" or a "0" for each kind."""

    def __init__(self, file: SelectorFile, gpu: Gpu, language: str) -> None:
        self.problems: Any = KeyProblems(file) if file.keys else DenseProblems()
        self.program = program = Program(language, gpu, len(self.problems.given))
        self.identity = self.problems.define_inputs(program)
        self.winners = {
            self.problems.identity(x): file.measured[x] for x in in_order(file.measured)
        }
        self.indices = _indices(file.instances)
        self.vendor = file.instances.index(file.vendor) if file.vendor else -1

        legalities = [instance.legality for instance in file.instances]
        bounded = sorted({name for each in legalities for name, _, _ in each.bounds})
        formulas = [_quantity(name, self.problems.source) for name in bounded]
        slots = dict(zip(bounded, program.slots(formulas), strict=True))
        kind_set = cache(self._kind_set)
        self.kinds = [kind_set(each.kinds if each.fits(gpu) else ()) for each in legalities]
        numbers: dict[tuple[str, int, int], int] = {}
        # For each instance, places in `bounds`.
        self.bound_lists = [
            [numbers.setdefault(bound, len(numbers)) for bound in each.bounds]
            for each in legalities
        ]
        self.bounds = [
            (slots[name], -_double_up_to(-least), _double_up_to(most))
            for name, least, most in numbers
        ]

        tree = file.tree
        _, asked = program.written(tree.steps, [tree.places[feature] for feature in tree.feature])
        thresholds = map(float, tree.threshold)
        self.splits = list(
            zip(thresholds, map(program.slot, asked), tree.left, tree.right, strict=True)
        )
        self.models = [self._model(Scorer(model, file.instances)) for model in file.models]

    def _kind_set(self, kinds: Collection[tuple[str, str]] | None) -> str:
        every = *self.problems.kinds, None  # and last, any kind that was never timed
        return "".join("01"[kinds is None or kind in kinds] for kind in every)

    def _model(self, scorer: Scorer) -> ExportedModel:
        model, features, count = scorer.model, scorer.model.features, len(scorer.positions)
        terms = [*chain(*features.terms.values()), features.mode]
        named = [*features.named.values(), features.floor, features.margin]
        # One of weight 0 stands in where there is none, so that the exported code has one path.
        ones = np.ones(len(features.named), "f")
        network = model.network or Network(
            ones, ones, [ones[:, None]], [np.zeros((len(model.costs.rows), 1), "f")], 0.0
        )
        # Those that the terms read come first, since they are read for every legal instance.
        read = (needed_for(features.steps, results) for results in (terms, named))
        steps = (features.steps[place] for place in chain(*read))
        parameters = list(dict.fromkeys(step[1] for step in steps if step[0] == INSTANCE))
        predictor = scorer.predictor
        arrays = {
            "positions": scorer.positions.astype("i"),
            "vendors": predictor.is_vendor.astype("i"),
            "pooled": predictor.is_pooled.astype("i"),
            # A spare column, because C has no empty arrays.
            "parameters": np.column_stack(
                [*map(features.parameters.__getitem__, parameters), np.zeros(count)]
            ),
            "part_ends": np.array(list(accumulate(map(len, features.terms.values()))), "i"),
            **model.costs._asdict(),
            "centre": network.centre,
            "spread": network.spread,
        }
        return ExportedModel(
            model,
            self._kind_set(model.kinds),
            self.program.written(features.steps, terms, parameters),
            self.program.written(features.steps, named, parameters),
            self.program.slots([doublings_formula(model.ranges, self.problems.source)])[0],
            arrays,
            network,
        )


def filled(template: str, **fields: object) -> str:
    """Fields go in as they are, in one pass: the caller quotes what came from a user."""
    text = files(__package__).joinpath(template).read_text("ascii")
    return Template(text).substitute(_CONSTANTS, **fields)


def indented(lines: Iterable[str]) -> str:
    return "\n".join(f"    {line}" for line in lines)


def _indices(instances: Iterable[Instance]) -> list[int]:
    """Each one's `index` parameter or -1; or, if none has one, its position."""

    def given(index: Any) -> int:
        is_whole = isinstance(index, int | float) and 0 <= index < 2**53 and index == int(index)
        return int(index) if is_whole else -1

    found = [given(instance.params.get("index")) for instance in instances]
    return found if max(found) >= 0 else list(range(len(found)))


def _quantity(name: str, source: str) -> Formula:
    """As `gemmpick.core.bounded.value_of` computes it."""
    above, below = ([Formula(source, x) for x in side] for side in factors_of(name))
    value = math.prod(above[1:], start=above[0])
    if below:
        value /= math.prod(below[1:], start=below[0])
    if modulus := modulus_of(name):
        value -= floor(value / modulus) * modulus
    return value


def _double_up_to(limit: int) -> float:
    """Rounded down, so that an export admits no value past the limit."""
    rounded = float(max(-sys.float_info.max / 2, min(limit, sys.float_info.max / 2)))
    return math.nextafter(rounded, -math.inf) if rounded > limit else rounded
