"""A selector file, arranged so that a pick is quick."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from gemmpick.core.errors import InputError
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import VENDOR, VENDOR_FAMILY, Instance
from gemmpick.core.legality import Legality
from gemmpick.core.quantities import QUANTITY_POSITIONS
from gemmpick.selector.features import (
    EDGES,
    NAMES,
    ORDINARY_SIDE,
    OUTPUTS,
    TILINGS,
    TRAITS,
    VOLUMES,
)
from gemmpick.selector.file import SelectorFile

TYPE_CHECKING = False  # a tree picks with neither typing nor NumPy
if TYPE_CHECKING:
    from gemmpick.selector.nearest import Neighbours
    from gemmpick.selector.ranker import Ranker

Bound = tuple[int, int, int]  # position in Quantities, least, most
Bounds = tuple[Bound, ...]
# What is left to check on ordinary sizes: the instance's bounds on alignment and variant as a mask,
# and those on VOLUMES that such sizes could break. Then the instance.
Candidate = tuple[int, tuple[tuple[int, float, float], ...], Instance]

# In the linked tree, a split is (position in ASKED, threshold, left, right), and a leaf is
# (LEAF, None, ranking, None). A node is (UNLINKED, itself, child, None) until a pick reaches it:
# linking them all would slow the first pick. Every pick computes the features before FIRST_TILING.
ASKED = (*VOLUMES, *TRAITS, *TILINGS, *EDGES)
FIRST_TILING = len(VOLUMES) + len(TRAITS)
FIRST_EDGE = FIRST_TILING + len(TILINGS)
LEAF = len(ASKED)
UNLINKED = LEAF + 1

_MOST_BITS = 4096  # more than there are different ranges of alignments and variants


class Tables:
    """What every plan on one selector shares. The exports write out `splits` and `bounds`."""

    def __init__(self, file: SelectorFile) -> None:
        self.file = file
        self.root = 0 if file.tree.feature else ~0
        self._asked = list(map(ASKED.index, file.tree.names))
        self.linked: list[Any] = _unlinked(self.root)
        # Bounds on keys are left to `KeyedPlan`.
        self.bounds = [_positioned(() if file.keys else x.legality.bounds) for x in file.instances]
        # Quantities and VOLUMES both start with m, n, k, batch and outputs.
        distinct = set().union(*self.bounds)
        on_traits = sorted(bound for bound in distinct if bound[0] > OUTPUTS)
        if len(on_traits) > _MOST_BITS:
            raise InputError(f"the selector is damaged: it has {len(on_traits)} different bounds")
        self._bits = {bound: 1 << bit for bit, bound in enumerate(on_traits)}
        self._on_volumes = {
            (q, least, most): (q, _quick(least), _quick(most))
            for q, least, most in distinct
            if q == OUTPUTS or (q < OUTPUTS and (least > 1 or most < ORDINARY_SIDE))
        }
        vendors = [p for p in file.fallback if file.instances[p].family == VENDOR_FAMILY]
        # The position of the answer when no instance is legal.
        self.vendor = min(vendors, key=lambda p: file.instances[p] != VENDOR, default=None)
        self.covered = _covered_kinds(file.instances)
        self._open: dict[tuple[str, str, Gpu], list[Candidate | None]] = {}
        self._rankers: dict[int, Ranker] = {}

    def ranker_for(self, layout: str, dtype: str) -> "Ranker | None":
        """The first of the file's models that serves these."""
        for number, model in enumerate(self.file.models):
            if (layout, dtype) in model.kinds:
                if number not in self._rankers:
                    from gemmpick.selector.ranker import Ranker

                    self._rankers[number] = Ranker(model, self.file.instances)
                return self._rankers[number]
        return None

    @cached_property
    def neighbours(self) -> "Neighbours | None":
        if not (self.file.nearest and self.file.measured):
            return None
        from gemmpick.selector.nearest import Neighbours

        return Neighbours(self.file.measured)

    @property
    def splits(self) -> list[tuple[int, float, int, int]]:
        """Each split's position in NAMES, threshold and children."""
        tree = self.file.tree
        features = [NAMES.index(tree.names[feature]) for feature in tree.feature]
        return list(zip(features, tree.threshold, tree.left, tree.right, strict=True))

    def open_to(self, layout: str, dtype: str, gpu: Gpu) -> list[Candidate | None]:
        """Each instance, or None where the layout, dtype or card rules it out."""
        if (key := (layout, dtype, gpu)) not in self._open:
            self._open[key] = [
                self._candidate(each, bounds) if _runs(each.legality, layout, dtype, gpu) else None
                for each, bounds in zip(self.file.instances, self.bounds, strict=True)
            ]
        return self._open[key]

    def broken(self, numbers: Sequence[int]) -> int:
        """The mask of the bounds on alignment and variant that these quantities break."""
        bits = self._bits.items()
        return sum([bit for (q, least, most), bit in bits if not least <= numbers[q] <= most])

    def _candidate(self, instance: Instance, bounds: Bounds) -> Candidate:
        mask, on_volumes = 0, []
        for bound in bounds:
            if bound in self._bits:
                mask |= self._bits[bound]
            elif bound in self._on_volumes:
                on_volumes.append(self._on_volumes[bound])
        return mask, tuple(on_volumes), instance

    def link(self, node: list[Any]) -> None:
        """Fills in an unlinked node, in one step, so that other threads see none or all of it."""
        asked, _, at, _ = node
        if asked != UNLINKED:
            return
        tree = self.file.tree
        if at < 0:
            node[:] = LEAF, None, self.file.rankings[~at], None
        else:
            children = _unlinked(tree.left[at]), _unlinked(tree.right[at])
            node[:] = self._asked[tree.feature[at]], tree.threshold[at], *children


def _unlinked(child: int) -> list[Any]:
    node: list[Any] = [UNLINKED, None, child, None]
    node[1] = node
    return node


def _positioned(bounds: Iterable[tuple[str, int, int]]) -> Bounds:
    return tuple([(QUANTITY_POSITIONS[name], least, most) for name, least, most in bounds])


def _runs(legality: Legality, layout: str, dtype: str, gpu: Gpu) -> bool:
    return legality.fits(gpu) and (legality.kinds is None or (layout, dtype) in legality.kinds)


def _quick(limit: int) -> float:
    """A float where that is exact: comparing a float with an int is slow."""
    return float(limit) if abs(limit) <= 2**53 else limit


def _covered_kinds(instances: Iterable[Instance]) -> set[tuple[str, str]] | None:
    """The layouts and dtypes on which there is a choice to make; None for all."""
    covered: set[tuple[str, str]] = set()
    for instance in instances:
        if instance.legality.kinds is None and instance.family != VENDOR_FAMILY:
            return None
        covered.update(instance.legality.kinds or ())
    return covered
