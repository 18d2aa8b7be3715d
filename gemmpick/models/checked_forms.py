"""A kernel of a large family is picked only in the forms in which it has given a right result.

Each form is a binary of its own, and such a kernel is timed too seldom to have met them all.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import Any

from gemmpick.core.instance import LARGE_FAMILY, Instance
from gemmpick.core.legality import Legality
from gemmpick.core.operation import Operation
from gemmpick.dataset import Dataset, Outcome
from gemmpick.kernels import operation_of

# For each instance, the pairs of a `binary_form` and an outcome that it has had there.
CheckedForms = Mapping[Instance, frozenset[tuple[Any, Outcome]]]


def checked_forms(dataset: Dataset, others: CheckedForms | None = None) -> CheckedForms:
    """What the dataset shows, added to `others`, which are of the same compute capability."""
    numbers: dict[object, int] = {}
    forms = (operation_of(problem).binary_form(problem) for problem in dataset.problems)
    number_of = dict(enumerate(numbers.setdefault(form, len(numbers)) for form in forms))
    rows = dataset.rows[["instance", "outcome"]].assign(form=dataset.rows["problem"].map(number_of))
    distinct, found = list(numbers), defaultdict(set)
    for name, outcome, number in rows.drop_duplicates().itertuples(index=False):
        found[dataset.instances[name]].add((distinct[number], Outcome(outcome)))
    for instance, checks in (others or {}).items():
        found[instance] |= checks
    return {instance: frozenset(checks) for instance, checks in found.items()}


def sampled_families(dataset: Dataset) -> Collection[str]:
    """Those of which the dataset's collector timed only a sample, on each problem.

    Collectors that recorded no baseline had few kernels of cuBLASLt's, and took them as a whole.
    """
    operation = operation_of(dataset.problems[0])
    lacks_baselines = not any(dataset.vendor_details())
    if lacks_baselines and any(map(operation.has_baseline, dataset.problems)):
        return ()
    return operation.sampled_families


def in_checked_forms(
    instances: Sequence[Instance],
    checked: CheckedForms,
    operation: Operation,
    sampled: Collection[str] = (),
) -> dict[int, Instance]:
    """Those of a large family, by their positions, each legal only in forms that are settled.

    The `sampled` families count as large, however few of their instances are here.
    A form that the library refuses is settled too, since the run time then takes the next pick.
    """

    @cache
    def narrowed(legality: Legality, checks: frozenset[tuple[Any, Outcome]]) -> Legality:
        ran, refused, wrong = (
            {form for form, outcome in checks if outcome == wanted}
            for wanted in (Outcome.OK, Outcome.INFEASIBLE, Outcome.WRONG)
        )
        return operation.legality_within(legality, set() if wrong else ran, ran | refused)

    sizes = Counter(instance.family for instance in {*instances, *checked})
    return {
        at: each._replace(legality=narrowed(each.legality, checked.get(each, frozenset())))
        for at, each in enumerate(instances)
        if sizes[each.family] > LARGE_FAMILY or each.family in sampled
    }
