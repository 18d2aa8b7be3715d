"""Features for any operation: sizes, and their ratios and remainders against parameters.

Nothing says which parameter divides which key, so every pairing is offered to the model.
"""

import math
from collections.abc import Sequence
from itertools import combinations, islice, permutations, product

import numpy as np

from gemmpick.core.features import MODES, Features, Formulas, features_from, numbered
from gemmpick.core.formulas import Formula, ceil, divisor, most
from gemmpick.core.instance import Instance
from gemmpick.core.key import Key
from gemmpick.core.problem_features import MOST_PAIRED, of_sizes, varying_keys
from gemmpick.core.steps import GPU, INSTANCE, KEY

_MOST_TILINGS = 40


def key_features(
    keys: Sequence[Key], best_us: np.ndarray, instances: Sequence[Instance], margin: float
) -> Features:
    """`best_us` has each key's least time."""
    numbers, is_word, sizes = varying_keys(keys)
    parameters, divisors = _parameters(instances)

    volume = math.prod(sizes.values(), start=most(1))
    volumes = math.prod((np.maximum(numbers[name], 1) for name in sizes), start=1.0)
    floor_us = most(float(best_us.min()), volume * float((best_us / volumes).min()))
    named = {f"key_{name}": Formula(KEY, name) for name in numbers} | is_word
    named |= {name: Formula(INSTANCE, name) for name in parameters}
    named |= {"volume": volume} | of_sizes(sizes) | _of_parameters(divisors)
    named |= _of_both(sizes, divisors, volume)
    tilings = _tilings(sizes, divisors)
    for name, (waves, _) in tilings.items():
        named |= {f"waves_{name}": waves, f"wave_fill_{name}": waves / ceil(waves)}

    groups = (group for count in (1, 2, 3) for group in combinations(sizes.values(), count))
    pairs = list(product(sizes, divisors))
    terms: dict[str, list[Formula | float]] = {
        "fixed": [1.0],
        "work": [volume, *map(math.prod, groups), *(volume * each for each in is_word.values())],
        "padding": [volume / named[f"{size}_fill_{by}"] for size, by in pairs],
        "waves": [ceil(waves) * volume / covered for waves, covered in tilings.values()],
        "steps": [ceil(sizes[size] / divisors[by]) for size, by in pairs],
    }
    # Triton compiles apart for multiples of 16, and such a binary may load wider.
    unaligned = (2**at * (divisor(size) < 16) for at, size in enumerate(sizes.values()))
    mode = sum(islice(unaligned, int(math.log2(MODES))), 0.0)
    terms = {part: own for part, own in terms.items() if own}
    return features_from(parameters, named, terms, (mode, floor_us, margin))


def _parameters(instances: Sequence[Instance]) -> tuple[dict[str, np.ndarray], Formulas]:
    """Those that vary, and among them those that a size could be divided by, the largest first."""
    params = [instance.params for instance in instances]
    given = {name: [own.get(name) for own in params] for name in sorted(set().union(*params))}
    columns = {f"param_{name}": numbered(values) for name, values in given.items()}
    columns = {name: column for name, column in columns.items() if np.ptp(column)}
    if len({instance.settings for instance in instances}) < len(instances):
        columns["instance"] = numbered([instance.name for instance in instances])
    counts = [
        name
        for name, values in given.items()
        if f"param_{name}" in columns and not any(isinstance(x, str) for x in values)
        if columns[f"param_{name}"].max() > 1
    ]
    counts.sort(key=lambda name: -np.median(columns[f"param_{name}"]))
    return columns, {n: most(Formula(INSTANCE, f"param_{n}"), 1) for n in counts[:MOST_PAIRED]}


def _of_parameters(divisors: Formulas) -> Formulas:
    found = {}
    for a, b in combinations(divisors, 2):
        found[f"param_{a}_times_{b}"] = divisors[a] * divisors[b]
        found[f"param_{a}_over_{b}"] = divisors[a] / divisors[b]
    return found


def _of_both(sizes: Formulas, divisors: Formulas, volume: Formula) -> Formulas:
    found = {}
    for (name, size), (by, step) in product(sizes.items(), divisors.items()):
        found[f"{name}_per_{by}"] = size / step
        found[f"{name}_fill_{by}"] = size / (ceil(size / step) * step)
    return found | {f"volume_per_{by}": volume / divisors[by] for by in list(divisors)[:3]}


def _tilings(sizes: Formulas, divisors: Formulas) -> dict[str, tuple[Formula, Formula]]:
    """Grids that the kernel might launch: the blocks for each SM, and the sizes that they cover."""
    found, sms, largest = {}, Formula(GPU, "sms"), list(divisors)[:3]
    for name, size in sizes.items():
        found[name] = size / sms, size
        found |= {f"{name}_{by}": (ceil(size / divisors[by]) / sms, size) for by in largest}
    planes = product(combinations(sizes, 2), permutations(largest, 2))
    for (a, b), (p, q) in islice(planes, _MOST_TILINGS):
        blocks = ceil(sizes[a] / divisors[p]) * ceil(sizes[b] / divisors[q])
        found[f"{a}_{p}_{b}_{q}"] = blocks / sms, sizes[a] * sizes[b]
    return found
