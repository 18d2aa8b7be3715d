"""Measured winners: problems whose best instance was timed, and which need no prediction."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from gemmpick.core.dtypes import ITEM_BYTES
from gemmpick.core.instance import Instance
from gemmpick.core.key import Key
from gemmpick.core.problem import LAYOUTS, MAX_SIZE, SCALES, Problem, Variant, checked_alignment

if TYPE_CHECKING:
    from gemmpick.selector.file import SelectorFile

KEY_BASE = 32
UNLIKE = 16.0  # for the nearest winner, another key of the same sizes is as far as this ratio
_SIZES, _SHARED = ("m", "n", "k", "batch"), ("layout", "dtype", "bias", "alignment")


def with_winners(file: "SelectorFile", winners: Mapping[Any, Instance]) -> "SelectorFile":
    """Picks each problem's winner for exactly that problem, and otherwise as `file` does."""
    there = (on_kinds(winner, [problem.kind]) for problem, winner in winners.items())
    file = with_instances(file, there)
    position_of = {instance.name: position for position, instance in enumerate(file.instances)}
    added = {problem: position_of[winner.name] for problem, winner in winners.items()}
    keys = next((each.names for each in winners if isinstance(each, Key)), file.keys)
    return file._replace(measured={**file.measured, **added}, keys=keys)


def key_of(problem: Problem) -> tuple[int, ...]:
    return *problem.sizes, form_code(problem)


def form_code(problem: Problem) -> int:
    """One number for all but the sizes. The exports compute the same number."""
    variant, dtypes = problem.variant, list(ITEM_BYTES)
    flags = problem.bias, variant.fast_accum, variant.tf32, variant.preshuffled
    digits = [LAYOUTS.index(problem.layout), *map(dtypes.index, (problem.dtype, problem.out_dtype))]
    digits += [SCALES.index(variant.scale), sum(flag << at for at, flag in enumerate(flags))]
    form = 0
    for digit in (*digits, *(problem.alignment or problem.packed_alignment)):
        form = form * KEY_BASE + digit
    return form


def in_order(measured: Iterable[Problem]) -> list[Problem]:
    return sorted(measured, key=key_of)


def on_kinds(instance: Instance, kinds: Iterable[tuple[str, str]]) -> Instance:
    return instance._replace(legality=instance.legality._replace(kinds=tuple(kinds)))


def with_instances(file: "SelectorFile", more: Iterable[Instance]) -> "SelectorFile":
    """New ones come last. One that the file has becomes legal on the kinds of both."""
    by_name = {instance.name: instance for instance in file.instances}
    for instance in more:
        known = by_name.setdefault(instance.name, instance)
        if known.legality.kinds is not None:
            kinds = dict.fromkeys(known.legality.kinds + (instance.legality.kinds or ()))
            by_name[instance.name] = on_kinds(known, kinds)
    added = range(len(file.instances), len(by_name))
    return file._replace(instances=tuple(by_name.values()), fallback=(*file.fallback, *added))


def winners_to_json(measured: Mapping[Problem, int]) -> list[dict[str, Any]]:
    """Grouped by all but the sizes, so that the rest is written once."""
    groups: dict[tuple[Any, ...], list[tuple[int, ...]]] = {}
    for problem, position in measured.items():
        form = tuple(getattr(problem, name) for name in (*_SHARED, "variant"))
        groups.setdefault(form, []).append((*problem.sizes, position))
    return [
        {
            "shared": dict(zip(_SHARED, form, strict=False)) | form[-1]._asdict(),
            "columns": [*_SIZES, "instance"],
            "rows": sorted(groups[form]),
        }
        for form in sorted(groups, key=str)
    ]


def winners_from_json(groups: Sequence[Mapping[str, Any]], instances: int) -> dict[Problem, int]:
    """Raises KeyError, TypeError or ValueError on anything that was not written as above."""
    measured = {}
    for group in groups:
        shared = group["shared"]
        if group["columns"] != [*_SIZES, "instance"]:
            raise ValueError(f"its winners have the columns {group['columns']!r:.200}")
        variant = Variant(*(shared[name] for name in Variant._fields))
        layout, dtype, bias, alignment = (shared[name] for name in _SHARED)
        form = Problem.checked(0, 0, 0, 1, layout, dtype, bias, None, variant)
        alignment = None if alignment is None else checked_alignment(alignment)
        rest = form.layout, form.dtype, form.bias, alignment, form.variant
        for m, n, k, batch, position in group["rows"]:
            if not 0 <= m | n | k | batch <= MAX_SIZE:  # one test clears nearly all sizes
                Problem.checked(m, n, k, batch)
            if not (type(position) is int and 0 <= position < instances):
                raise ValueError("a winner is an instance that is not there")
            measured[Problem(m, n, k, batch, *rest)] = position
    return measured


def keyed_to_json(measured: Mapping[Any, int]) -> list[list[Any]]:
    """For another operation: a row of each key's values, and then its winner."""
    return [[*key.values, position] for key, position in measured.items()]


def keyed_from_json(rows: Sequence[Any], names: Sequence[str], instances: int) -> dict[Any, int]:
    if not rows or list(names) != sorted(set(names)):
        raise ValueError("its keys must be in order, and have winners")
    if not all(type(at) is int and 0 <= at < instances for *_, at in rows):
        raise ValueError("a winner is an instance that is not there")
    return {Key.checked(dict(zip(names, values, strict=True))): at for *values, at in rows}
