"""Learning from the timings of several cards of one compute capability.

Such cards run the same binaries, so a large family's kernel that one has checked may be picked on
all. The model knows each card's rates, and carries what it learns of a kernel from one to another.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from gemmpick.core.errors import InputError
from gemmpick.core.instance import Instance
from gemmpick.core.operation import key_names
from gemmpick.dataset import Dataset
from gemmpick.models.split import Split
from gemmpick.models.timings import CardTimings, Timings
from gemmpick.models.transfer import on_columns


def with_other_cards(
    dataset: Dataset, others: Sequence[Dataset]
) -> tuple[Timings, list[CardTimings]]:
    """The timings of `dataset` and of the others, with a column for the instances of them all."""
    if not others:
        return Timings.of(dataset), []
    instances, checked, cards = dict(dataset.instances), None, []
    for other in others:
        if not (dataset.gpu and other.gpu and other.gpu.capability == dataset.gpu.capability):
            raise InputError(
                "timings from another card must be gemmpick's own, as must the dataset's, and "
                "both cards must have the same compute capability"
            )
        key_names([dataset.problems[0], other.problems[0]])  # refuses a mixture of operations
        for family, digest in other.code.items():
            if dataset.code.get(family, digest) != digest:
                raise InputError(f"the {other.gpu.name} ran other code of the {family} kernels")
        timings = Timings.of(other, checked)
        instances, checked = instances | other.instances, timings.checked
        cards.append(CardTimings(timings, other.gpu))
    whole = on_columns(Timings.of(dataset, checked), [instances[x] for x in sorted(instances)])
    whole = _with_kinds_of_others(whole, cards)
    return whole, [x._replace(timings=x.timings.with_columns(whole.instances)) for x in cards]


def _with_kinds_of_others(whole: Timings, cards: Sequence[CardTimings]) -> Timings:
    """On a kind of problem that this card never timed, what ran on another card is legal."""
    own = {problem.kind for problem in whole.problems}
    lent: defaultdict[str, set[tuple[str, str]]] = defaultdict(set)
    for instance in (each for card in cards for each in card.timings.instances):
        lent[instance.name] |= set(instance.legality.kinds or ()) - own

    def widened(instance: Instance) -> Instance:
        if instance.legality.kinds is None or not lent[instance.name]:
            return instance
        kinds = tuple(sorted(lent[instance.name].union(instance.legality.kinds)))
        return instance._replace(legality=instance.legality._replace(kinds=kinds))

    return replace(whole, instances=list(map(widened, whole.instances)))


def without_held_out(cards: Sequence[CardTimings], split: Split) -> list[CardTimings]:
    """A test shape is learnt on no card."""
    kept = (
        x._replace(timings=x.timings.where(~split.held_out(x.timings.problems)).usable())
        for x in cards
    )
    return [card for card in kept if card.timings.problems]
