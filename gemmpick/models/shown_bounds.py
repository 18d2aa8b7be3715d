"""The ranges and divisibility that an instance's timings show it to be limited to.

A candidate is the tightest bound that admits every problem on which the instance ran. It is kept
only on evidence: it must explain gaps, which are problems where the instance is missing or failed.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import compress

import numpy as np

from gemmpick.core.bounded import factors_of, modulus_of
from gemmpick.core.instance import Instance
from gemmpick.core.legality import UNBOUNDED
from gemmpick.core.operation import AnyProblem
from gemmpick.dataset.foreign.requirements import Bound
from gemmpick.dataset.kinds import kinds_of

# Gaps are evidence if a random sample would leave them with less than this chance. The plainest
# limits are taken first, because the gaps that they explain say nothing about other sizes.
_CHANCES = (1e-4, 0.05)
_DENSE_TRAITS = (
    "bias", "vector_a", "vector_b", "vector_c", "out_bytes", "scale", "fast_accum", "tf32",
    "preshuffled",
)  # fmt: skip
_WIDEST_TILE = 256
_ALL = slice(None)


def with_shown_bounds(
    instances: Sequence[Instance],
    problems: Sequence[AnyProblem],
    ran: np.ndarray,
    failed: np.ndarray,
    admitted: np.ndarray,
    are_winners: bool,
) -> list[Instance]:
    """The matrices have a column for each instance. `admitted` follows their present legality."""
    ran, failed, admitted = map(np.asfortranarray, (ran, failed, admitted))  # read by column
    kind_of = kinds_of(problems)[1]
    table = _Quantities(problems, are_winners)
    possible = admitted & (ran.any(axis=1, keepdims=True) | failed)
    with_gaps = np.flatnonzero((possible & ~ran).any(axis=0) & ran.any(axis=0))

    def kinds_with_gaps(own: np.ndarray, possible: np.ndarray) -> list[np.ndarray]:
        """The problems of each, by position. Empty if the instance ran on only one kind."""
        timed = np.flatnonzero(np.bincount(kind_of[own]))
        kinds = np.intersect1d(timed, kind_of[possible & ~own]) if len(timed) > 1 else ()
        return [np.flatnonzero(kind_of == kind) for kind in kinds]

    # Where next to nothing is missing inside the candidates, the table is no sample.
    too_many = 0 if are_winners else _CHANCES[-1] * (possible & ran).sum()
    unexplained = 0
    for column in with_gaps:
        if unexplained >= too_many:
            break
        instance, own = instances[column], ran[:, column]
        inside = possible[:, column] & table.candidates(instance, own)[1].all(axis=0)
        for at in kinds_with_gaps(own, inside):
            inside[at] &= table.candidates(instance, own[at], at)[1].all(axis=0)
        unexplained += (inside & ~own).sum()
    is_complete = unexplained < too_many

    bounded = list(instances)
    for column in with_gaps:
        instance, own = instances[column], ran[:, column]
        candidates, admits = table.candidates(instance, own)
        certain = ~own if is_complete else failed[:, column]
        kept = _with_evidence(admits, possible[:, column], own, certain)
        shown = list(compress(candidates, kept))

        # Limits may differ by kind. An instance has one set of bounds, so it gets those of all.
        inside = possible[:, column] & admits[kept].all(axis=0)
        for at in (kinds := kinds_with_gaps(own, inside)):
            candidates, admits = table.candidates(instance, own[at], at)
            # A false bound from one kind's few rows costs every kind, so the chance is shared
            # among all the tries. In a table of winners it would also overrule listed wins.
            tries = len(kinds) * max(len(candidates), 1)
            chances = [each / tries for each in (_CHANCES[:1] if are_winners else _CHANCES)]
            kept = _with_evidence(admits, inside[at], own[at], certain[at], chances)
            # The size up to which a kernel wins differs by kind even where its limits do not.
            shown += (x for x in compress(candidates, kept) if not are_winners or modulus_of(x[0]))
        bounds = (*instance.legality.bounds, *dict.fromkeys(shown))
        bounded[column] = instance._replace(legality=instance.legality._replace(bounds=bounds))
    return bounded


class _Quantities:
    """The numbers of a table's problems that vary, and can therefore show a limit."""

    def __init__(self, problems: Sequence[AnyProblem], are_winners: bool) -> None:
        self._are_winners = are_winners
        kind_of = kinds_of(problems)[1]
        examples = [problems[at] for at in np.unique(kind_of, return_index=True)[1]]
        self._sizes = set.intersection(*(set(each.sizes_by_name) for each in examples))
        names = sorted(self._sizes) + [x for x in _DENSE_TRAITS if x in examples[0].numbers]
        names = [name for name in dict.fromkeys(names) if factors_of(name) == ((name,), ())]
        numbers = (each.numbers for each in problems)
        columns = np.array([[own[name] for name in names] for own in numbers], float).T
        self._values = {name: x for name, x in zip(names, columns, strict=True) if np.ptp(x)}

    def candidates(
        self, instance: Instance, ran: np.ndarray, at: np.ndarray | slice = _ALL
    ) -> tuple[list[Bound], np.ndarray]:
        """With a row for each that says which problems it admits. What the user stated stands.

        Only the problems at the positions `at` count, and `ran` has a value for each of those.
        """
        stated = {_sort_of(bound) for bound in instance.legality.bounds}
        found: dict[Bound, np.ndarray] = {}
        for name, column in self._values.items():
            values = column[at]
            own, is_size = values[ran], name in self._sizes
            least, most = math.floor(own.min()), math.ceil(own.max())
            found[name, -UNBOUNDED, most] = values <= most
            # A kernel that wins only on large or round sizes has mostly lost the others, so for
            # winners only the limits that kernels commonly have are candidates.
            if not (is_size and self._are_winners):
                found[name, least, UNBOUNDED] = values >= least
            if is_size and not (own % 1).any():
                divisor = int(np.gcd.reduce(own.astype(np.int64)))
                divisor = math.gcd(divisor, _WIDEST_TILE) if self._are_winners else divisor
                if divisor > 1:
                    found[f"{name}%{divisor}", 0, 0] = values % divisor == 0
        bounds = [bound for bound in found if _sort_of(bound) not in stated]
        return bounds, np.array([found[bound] for bound in bounds], bool).reshape(-1, len(ran))


def _sort_of(bound: Bound) -> tuple[object, str]:
    quantity, _, most = bound
    side = "multiple" if modulus_of(quantity) else "least" if most == UNBOUNDED else "most"
    return factors_of(quantity), side


def _with_evidence(
    admits: np.ndarray,
    possible: np.ndarray,
    ran: np.ndarray,
    certain: np.ndarray,
    chances: Sequence[float] = _CHANCES,
) -> np.ndarray:
    """Which candidates to keep. Of several that explain the same gaps, any may be the true one."""
    kept = np.zeros(len(admits), bool)
    sampled = int((possible & ran).sum())
    for chance in chances:
        total, inside = int(possible.sum()), (admits & possible).sum(axis=1).tolist()
        kept |= np.array([_chance_of_all_inside(sampled, x, total) < chance for x in inside], bool)
        possible = possible & admits[kept].all(axis=0)
    return kept | (~admits & possible & certain).any(axis=1)


@lru_cache(2**16)  # a sweep of thousands of kernels asks the same again and again
def _chance_of_all_inside(sampled: int, inside: int, total: int) -> float:
    """That `sampled` problems, drawn at random from `total`, are all among `inside` of them."""
    ways = (math.lgamma(count + 1) - math.lgamma(count - sampled + 1) for count in (inside, total))
    return math.exp(next(ways) - next(ways))
