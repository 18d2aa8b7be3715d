"""A problem's kind is its layout and dtype. An instance is trusted on the kinds that it ran."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from gemmpick.problem import Instance, Problem


def kinds_of(problems: Sequence[Problem]) -> tuple[list[tuple[str, str]], np.ndarray]:
    """The distinct kinds, and the position among them of each problem's."""
    kinds = sorted({(problem.layout, problem.dtype) for problem in problems})
    return kinds, np.array([kinds.index((p.layout, p.dtype)) for p in problems], int)


def legal_where_timed(
    instances: Sequence[Instance],
    problems: Sequence[Problem],
    problem_at: np.ndarray,
    instance_at: np.ndarray,
) -> list[Instance]:
    """`instances`, each legal on only the kinds of its timed pairs, which are given by position."""
    kinds, kind_of = kinds_of(problems)
    ran = np.zeros((len(instances), len(kinds)), bool)
    ran[instance_at, kind_of[problem_at]] = True
    return [
        instance._replace(legality=instance.legality._replace(kinds=tuple(compress(kinds, flags))))
        for instance, flags in zip(instances, ran, strict=True)
    ]
