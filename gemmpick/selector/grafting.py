"""Joining selectors and measured winners into one tree, which picks and exports like any other."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import groupby

from gemmpick.problem import Instance, Problem
from gemmpick.selector.features import NAMES, problem_features
from gemmpick.selector.file import SelectorFile, Tree

Kind = tuple[str, str]  # layout, dtype
_Case = tuple[tuple[float, ...], int]  # the values of some whole features, and where they lead

_KIND = ("dtype_code", "a_by_rows", "b_by_rows")
# Sizes first, so that any other problem leaves after a few splits.
_IDENTITY = (
    "n", "k", "m", "batch", *_KIND, "bias", "vector_a", "vector_b", "vector_c", "start_inputs",
    "out_bytes", "scale", "fast_accum", "tf32", "preshuffled",
)  # fmt: skip


def grafted(file: SelectorFile, kinds: Collection[Kind], rest: SelectorFile) -> SelectorFile:
    """Picks as `file` does on `kinds`, and as `rest` does on others. Both must have a vendor."""
    own = _narrowed(file.instances, kinds, inside=True)
    others = _narrowed(rest.instances, kinds, inside=False)
    if not any(each.legality.kinds for each in others):
        return file._replace(instances=tuple(own))
    graph = _Graph(file._replace(instances=tuple(own)), others)
    root = graph.copy(file)
    cases = {Problem(1, 1, 1, layout=layout, dtype=dtype): root for layout, dtype in kinds}
    return graph.file(graph.switch(_KIND, cases, graph.copy(rest)))


def with_winners(file: SelectorFile, winners: Mapping[Problem, Instance]) -> SelectorFile:
    """Picks each problem's winner for exactly that problem, and otherwise as `file` does."""
    only_there = [
        winner._replace(legality=winner.legality._replace(kinds=((p.layout, p.dtype),)))
        for p, winner in winners.items()
    ]
    graph = _Graph(file, only_there)
    cases = {problem: graph.leaf([winner]) for problem, winner in winners.items()}
    return graph.file(graph.switch(_IDENTITY, cases, graph.copy(file)))


def _narrowed(
    instances: Iterable[Instance], kinds: Collection[Kind], inside: bool
) -> list[Instance]:
    def narrowed(instance: Instance) -> Instance:
        if (own := instance.legality.kinds) is None:
            return instance
        kept = tuple(kind for kind in own if (kind in kinds) == inside)
        return instance._replace(legality=instance.legality._replace(kinds=kept))

    return list(map(narrowed, instances))


class _Graph:
    """Nodes numbered as in a `Tree`, but with children before parents, and equal ones shared."""

    def __init__(self, base: SelectorFile, more: Iterable[Instance]) -> None:
        self._base = base
        self._instances = {each.name: each for each in base.instances}
        for each in more:
            known = self._instances.setdefault(each.name, each)
            if known.legality.kinds is not None:
                kinds = tuple(dict.fromkeys(known.legality.kinds + (each.legality.kinds or ())))
                legality = known.legality._replace(kinds=kinds)
                self._instances[each.name] = known._replace(legality=legality)
        self._positions = {name: position for position, name in enumerate(self._instances)}
        self._rankings: dict[tuple[int, ...], int] = {}
        self._splits: dict[tuple[int, float, int, int], int] = {}

    def leaf(self, ranked: Iterable[Instance]) -> int:
        ranking = tuple(self._positions[each.name] for each in ranked)
        return ~self._rankings.setdefault(ranking, len(self._rankings))

    def split(self, name: str, threshold: float, left: int, right: int) -> int:
        if left == right:
            return left
        split = NAMES.index(name), threshold, left, right
        return self._splits.setdefault(split, len(self._splits))

    def copy(self, file: SelectorFile) -> int:
        nodes = {
            ~number: self.leaf(file.instances[position] for position in ranking)
            for number, ranking in enumerate(file.rankings)
        }
        splits = list(zip(*file.tree[:4], strict=True))
        for number, (feature, threshold, left, right) in reversed(list(enumerate(splits))):
            name = file.tree.names[feature]
            nodes[number] = self.split(name, threshold, nodes[left], nodes[right])
        return nodes[0 if splits else ~0]

    def switch(self, names: Sequence[str], cases: Mapping[Problem, int], otherwise: int) -> int:
        """A node that leads to a case's where the features `names` are those of its problem."""
        places = [NAMES.index(name) for name in names]
        keyed = {}
        for problem, node in cases.items():
            features = problem_features(problem, self._base.gpu)
            keyed[tuple(features[place] for place in places)] = node

        def matching(depth: int, left: list[_Case]) -> int:
            if depth == len(names):
                return left[0][1]
            ends: dict[float, int] = {}  # the last value of each range, and its node
            for value, same in groupby(left, lambda case: case[0][depth]):
                if value > 0:
                    ends.setdefault(value - 1, otherwise)
                ends[value] = matching(depth + 1, list(same))
            return self._search(names[depth], list(ends), [*ends.values(), otherwise])

        return matching(0, sorted(keyed.items()))

    def _search(self, name: str, ends: list[float], nodes: list[int]) -> int:
        if not ends:
            return nodes[0]
        middle = len(ends) // 2
        left = self._search(name, ends[:middle], nodes[: middle + 1])
        right = self._search(name, ends[middle + 1 :], nodes[middle + 1 :])
        return self.split(name, ends[middle], left, right)

    def file(self, root: int) -> SelectorFile:
        """Reversed, so that the root comes first."""
        splits, rankings = list(self._splits)[: max(0, root + 1)], tuple(self._rankings)

        def placed(node: int) -> int:
            return node if node < 0 else root - node

        rows = [(f, limit, placed(a), placed(b)) for f, limit, a, b in reversed(splits)]
        added = range(len(self._base.instances), len(self._instances))
        return self._base._replace(
            instances=tuple(self._instances.values()),
            tree=Tree(*zip(*rows, strict=True)),
            rankings=rankings if rows else (rankings[~root],),
            fallback=(*self._base.fallback, *added),
        )
