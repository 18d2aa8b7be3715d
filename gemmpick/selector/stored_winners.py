"""How a selector file stores its measured winners, for dense GEMM and for keys."""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

from gemmpick.core.dtypes import ITEM_BYTES
from gemmpick.core.key import Key
from gemmpick.core.problem import LAYOUTS, MAX_SIZE, SCALES, Problem, Variant, checked_alignment

UNLIKE = 16.0  # for the nearest winner, another key of the same sizes is as far as this ratio
_SIZES, _SHARED = ("m", "n", "k", "batch"), ("layout", "dtype", "bias", "alignment")


def form_code(problem: Problem) -> int:
    """One number for all but the sizes."""
    variant, dtypes = problem.variant, list(ITEM_BYTES)
    return code_of(
        [
            LAYOUTS.index(problem.layout),
            dtypes.index(problem.dtype),
            dtypes.index(problem.out_dtype),
            SCALES.index(variant.scale),
        ],
        [problem.bias, variant.fast_accum, variant.tf32, variant.preshuffled],
        problem.alignment or problem.packed_alignment,
    )


def code_of(names: Sequence[Any], flags: Sequence[Any], alignment: Sequence[Any]) -> Any:
    """Each value is under 32. The exports pass formulas, and so compute the same number."""
    digits = *names, sum(flag * 2**at for at, flag in enumerate(flags)), *alignment
    return reduce(lambda code, digit: code * 32 + digit, digits)


def in_order(measured: Iterable[Any]) -> list[Any]:
    """Of two winners that are equally near, the earlier is copied. Keys stay as they are stored."""
    return sorted(
        measured, key=lambda each: () if each.key_names else (*each.sizes, form_code(each))
    )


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
    if not all(type(at) is int and 0 <= at < instances for *_, at in rows):
        raise ValueError("a winner is an instance that is not there")
    return {Key.checked(dict(zip(names, values, strict=True))): at for *values, at in rows}
