"""Adding measured winners to a selector: problems whose best instance needs no prediction."""

from collections.abc import Iterable, Mapping
from typing import Any

from gemmpick.core.instance import Instance
from gemmpick.selector.file import SelectorFile


def with_winners(file: SelectorFile, winners: Mapping[Any, Instance]) -> SelectorFile:
    """Picks each problem's winner for exactly that problem, and otherwise as `file` does."""
    there = (on_kinds(winner, [problem.kind]) for problem, winner in winners.items())
    file = with_instances(file, there)
    position_of = {instance.name: position for position, instance in enumerate(file.instances)}
    added = {problem: position_of[winner.name] for problem, winner in winners.items()}
    keys = next((problem.key_names for problem in winners), file.keys)
    return file._replace(measured={**file.measured, **added}, keys=keys)


def on_kinds(instance: Instance, kinds: Iterable[tuple[str, str]]) -> Instance:
    return instance._replace(legality=instance.legality._replace(kinds=tuple(kinds)))


def with_instances(file: SelectorFile, more: Iterable[Instance]) -> SelectorFile:
    """New ones come last. One that the file has becomes legal on the kinds of both."""
    by_name = {instance.name: instance for instance in file.instances}
    for instance in more:
        known = by_name.setdefault(instance.name, instance)
        if known.legality.kinds is not None:
            kinds = dict.fromkeys(known.legality.kinds + (instance.legality.kinds or ()))
            by_name[instance.name] = on_kinds(known, kinds)
    added = range(len(file.instances), len(by_name))
    return file._replace(instances=tuple(by_name.values()), fallback=(*file.fallback, *added))
