"""The Python export."""

import inspect
from collections.abc import Iterable

from gemmpick.core.gpu import Gpu
from gemmpick.core.problem import LAYOUTS, MAX_SIZE, SCALES
from gemmpick.selector.export.contents import ExportedInstance, dtypes, entries, filled
from gemmpick.selector.export.model_text import python_models
from gemmpick.selector.features import FUNCTIONS, OUTPUTS, TILINGS
from gemmpick.selector.measured import KEY_BASE, UNLIKE, in_order, key_of
from gemmpick.selector.tables import Tables


def python_module(tables: Tables, gpu: Gpu) -> str:
    found, measured = entries(tables, gpu), tables.file.measured
    return filled(
        "module.py.in",
        gpu=ascii(gpu.name),
        sms=gpu.sms,
        max_size=MAX_SIZE,
        layouts=LAYOUTS,
        scales=SCALES,
        dtypes={name: (code, *rest) for code, (name, *rest) in enumerate(dtypes())},
        functions="\n\n".join(map(inspect.getsource, FUNCTIONS)).rstrip(),
        outputs=OUTPUTS,
        tilings="\n".join(f"    ({f.__name__}, {a}, {b})," for f, a, b in TILINGS.values()),
        instances=instance_rows(found),
        legality=rows_of((entry.layouts, entry.bounds) for entry in found),
        root=tables.root,
        splits=rows_of(tables.splits),
        rankings=rows_of(tables.file.rankings),
        fallback=tables.file.fallback,
        vendor=tables.vendor,
        key_base=KEY_BASE,
        winners=rows_of((key_of(each), measured[each]) for each in in_order(measured)),
        nearest=tables.file.nearest,
        unlike=UNLIKE,
        models=python_models(tables, gpu),
    )


def instance_rows(found: Iterable[ExportedInstance]) -> str:
    rows = ((e.instance.name, e.instance.family, e.table_index, e.instance.params) for e in found)
    return rows_of(rows, "Instance")


def rows_of(rows: Iterable[tuple[object, ...]], constructor: str = "") -> str:
    return "\n".join(f"    {constructor}{row!a}," for row in rows)
