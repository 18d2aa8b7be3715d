"""An instance is trusted on the kinds of problem that it ran: for a GEMM, layouts and dtypes."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from gemmpick.core.instance import Instance
from gemmpick.core.operation import AnyProblem


def kinds_of(problems: Sequence[AnyProblem]) -> tuple[list[tuple[str, str]], np.ndarray]:
    """The distinct kinds, and the position among them of each problem's."""
    own = [problem.kind for problem in problems]
    position = {kind: at for at, kind in enumerate(sorted(set(own)))}
    return list(position), np.array([position[kind] for kind in own], int)


def legal_where_timed(
    instances: Sequence[Instance],
    problems: Sequence[AnyProblem],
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
