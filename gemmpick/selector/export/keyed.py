"""The exports of a selector whose problems are keys. They follow `gemmpick.selector.keyed`."""

from typing import Any, NamedTuple

from gemmpick.core.gpu import Gpu
from gemmpick.core.key import factors_of
from gemmpick.core.steps import KEY
from gemmpick.selector.export import c, python
from gemmpick.selector.export.contents import entries, filled
from gemmpick.selector.export.model_text import c_definitions, python_models
from gemmpick.selector.keyed import KeyedPlan
from gemmpick.selector.tables import Tables

Words = tuple[str | None, ...]  # for each key, its text, or None for a number
Bound = tuple[list[int], list[int], int, int]  # the keys above and below the line, least, most


class _Contents(NamedTuple):
    bounds: list[list[Bound]]  # for each instance
    defaults: Words
    kinds: list[Words]
    legal: list[list[int]]  # for each kind, positions in the fallback order
    winners: list[tuple[int, tuple[float, ...], int]]  # the kind, the numbers and the position
    inputs: list[tuple[int, str | None]]  # of the model: a key's position, and any word


def _contents(tables: Tables, gpu: Gpu) -> _Contents:
    file, plan = tables.file, KeyedPlan(tables)
    keys: Any = file.measured
    examples = dict(sorted({key.kind: key for key in keys}.items()))
    number_of = {kind: number for number, kind in enumerate(examples)}
    steps = (step for model in file.models[:1] for step in model.features.steps)
    return _Contents(
        [[_positioned(x, file.keys) for x in each.legality.bounds] for each in file.instances],
        tuple(map(plan.constants.get, file.keys)),
        [tuple(x if isinstance(x, str) else None for x in key.values) for key in examples.values()],
        [plan.open_to_kind(key, gpu) for key in examples.values()],
        [
            (number_of[key.kind], tuple(map(_number, key.values)), position)
            for key, position in keys.items()
        ],
        [(file.keys.index(s[1]), s[2] if s[2:] else None) for s in steps if s[0] == KEY],
    )


def _positioned(bound: tuple[str, int, int], keys: tuple[str, ...]) -> Bound:
    quantity, least, most = bound
    above, below = (list(map(keys.index, side)) for side in factors_of(quantity))
    return above, below, least, most


def _c_condition(bound: Bound) -> str:
    above, below = (" * ".join(f"numbers[{at}]" for at in side) or "1" for side in bound[:2])
    return f"gemmpick_within({above}, {below}, {float(bound[2])!r}, {float(bound[3])!r})"


def _number(value: float | str) -> float:
    return 0.0 if isinstance(value, str) else float(value)


def python_module(tables: Tables, gpu: Gpu) -> str:
    found = _contents(tables, gpu)
    return filled(
        "keyed.py.in",
        gpu=ascii(gpu.name),
        keys=ascii(tables.file.keys),
        instances=python.instance_rows(entries(tables, gpu)),
        bounds=python.rows_of(map(tuple, found.bounds)),
        winners=python.rows_of(found.winners),
        nearest=tables.file.nearest,
        models=python_models(tables, gpu),
        **{name: ascii(getattr(found, name)) for name in ("defaults", "kinds", "legal", "inputs")},
    )


def c_header(tables: Tables, gpu: Gpu) -> str:
    found, file = _contents(tables, gpu), tables.file

    def text(word: str | None) -> str:
        return "NULL" if word is None else c.literal(word)

    positions = range(len(file.instances))
    conditions = (" && ".join(map(_c_condition, bounds)) for bounds in found.bounds)
    return filled(
        "keyed.h.in",
        **c.instance_fields(entries(tables, gpu)),
        gpu=c.literal(gpu.name),
        key_count=len(file.keys),
        keys=", ".join(map(c.literal, file.keys)),
        defaults=", ".join(map(text, found.defaults)),
        kind_count=len(found.kinds),
        kinds=c.rows_of(map(text, words) for words in found.kinds),
        legal=c.rows_of((int(at in legal) for at in positions) for legal in map(set, found.legal)),
        fallback=", ".join(map(str, file.fallback)),
        bounds="\n".join(f"    legal[{at}] &= {x};" for at, x in enumerate(conditions) if x),
        winner_count=len(found.winners),
        winners=c.rows_of((kind, at, c.braced(numbers)) for kind, numbers, at in found.winners),
        nearest=int(file.nearest),
        input_count=len(found.inputs),
        inputs=c.rows_of((at, text(word)) for at, word in found.inputs),
        has_model=int(bool(file.models)),
        models=c_definitions(tables, gpu),
    )
