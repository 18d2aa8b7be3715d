"""A selector file, arranged so that a pick is quick."""

from collections.abc import Iterable, Sequence
from functools import cache

from gemmpick.problem import VENDOR, VENDOR_FAMILY, Any, Gpu, Instance, Quantities
from gemmpick.selector.features import (
    EDGES,
    NAMES,
    ORDINARY_SIDE,
    TILINGS,
    TRAITS,
    VOLUMES,
)
from gemmpick.selector.file import SelectorFile

Bound = tuple[int, int, int]  # position in Quantities, least, most
Bounds = tuple[Bound, ...]
# On ordinary sizes: the instance's `trait_bounds` as a mask, its bounds on VOLUMES, and itself.
Candidate = tuple[int, tuple[tuple[int, float, float], ...], Instance]

# In the linked tree, a split is (position in ASKED, threshold, left, right), and a leaf is
# (LEAF, None, ranking, None). The features before FIRST_TILING are computed for every pick.
ASKED = (*VOLUMES, *TRAITS, *TILINGS, *EDGES)
FIRST_TILING = len(VOLUMES) + len(TRAITS)
FIRST_EDGE = FIRST_TILING + len(TILINGS)
LEAF = len(ASKED)

_SIZES = ("m", "n", "k", "batch", "outputs")  # both Quantities and VOLUMES start with these


class Tables:
    """The exports write out the same tables."""

    def __init__(self, file: SelectorFile) -> None:
        self.file = file
        self.root = 0 if file.tree.feature else ~0
        self.linked = self._linked()
        positioned = cache(_positioned)  # many instances have the same bounds
        self.bounds = [positioned(each.legality.bounds) for each in file.instances]
        distinct = dict.fromkeys(self.bounds)
        on_traits = {bound for bounds in distinct for bound in bounds if bound[0] >= len(_SIZES)}
        self._trait_bounds = {bound: 1 << bit for bit, bound in enumerate(on_traits)}
        self._ordinary = {bounds: self._on_ordinary_sizes(bounds) for bounds in distinct}
        vendors = [p for p in file.fallback if file.instances[p].family == VENDOR_FAMILY]
        # The position of the answer when no instance is legal.
        self.vendor = min(vendors, key=lambda p: file.instances[p] != VENDOR, default=None)
        self.covered = _covered_kinds(file.instances)
        self._open: dict[tuple[str, str, Gpu], list[Candidate | None]] = {}

    @property
    def splits(self) -> list[tuple[int, float, int, int]]:
        """Each split's position in NAMES, threshold and children."""
        tree = self.file.tree
        return list(zip(self._features(NAMES), tree.threshold, tree.left, tree.right, strict=True))

    def open_to(self, layout: str, dtype: str, gpu: Gpu) -> list[Candidate | None]:
        """Each instance, or None where the layout, dtype or card rules it out."""
        if (key := (layout, dtype, gpu)) not in self._open:
            self._open[key] = [
                (*self._ordinary[bounds], each)
                if each.legality.fits(gpu)
                and (each.legality.kinds is None or key[:2] in each.legality.kinds)
                else None
                for each, bounds in zip(self.file.instances, self.bounds, strict=True)
            ]
        return self._open[key]

    def broken(self, numbers: Sequence[int]) -> int:
        """The mask of the bounds on alignment and variant that these quantities break."""
        bits = self._trait_bounds.items()
        return sum([bit for (q, least, most), bit in bits if not least <= numbers[q] <= most])

    def _on_ordinary_sizes(self, bounds: Bounds) -> tuple[int, tuple[Any, ...]]:
        mask, on_sizes = 0, []
        for bound in bounds:
            quantity, least, most = bound
            if quantity >= len(_SIZES):
                mask |= self._trait_bounds[bound]
            elif least > 1 or most < ORDINARY_SIDE or _SIZES[quantity] == "outputs":
                on_sizes.append((quantity, _quick(least), _quick(most)))
        return mask, tuple(on_sizes)

    def _features(self, names: Sequence[str]) -> list[int]:
        """Each split's feature, as a position in `names`."""
        tree = self.file.tree
        positions = list(map(names.index, tree.names))
        return [positions[feature] for feature in tree.feature]

    def _linked(self) -> Any:
        tree = self.file.tree
        asked = self._features(ASKED)
        # Leaf ~i is at index ~i.
        nodes: list[Any] = [None] * len(asked)
        nodes += [(LEAF, None, ranking, None) for ranking in reversed(self.file.rankings)]
        thresholds, left, right = tree.threshold, tree.left, tree.right
        for i in reversed(range(len(asked))):
            nodes[i] = asked[i], thresholds[i], nodes[left[i]], nodes[right[i]]
        return nodes[self.root]


def _positioned(bounds: Iterable[tuple[str, int, int]]) -> Bounds:
    return tuple([(Quantities._fields.index(name), least, most) for name, least, most in bounds])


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
