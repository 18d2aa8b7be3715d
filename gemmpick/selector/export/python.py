"""The Python export."""

import inspect
from collections.abc import Iterable

from gemmpick.problem import LAYOUTS, MAX_SIZE, SCALES, Gpu, quantity_values
from gemmpick.selector.export.contents import dtypes, entries, filled
from gemmpick.selector.features import shape_features
from gemmpick.selector.plan import Tables


def python_module(tables: Tables, gpu: Gpu) -> str:
    found = entries(tables, gpu)
    instances = (
        (e.instance.name, e.instance.family, e.table_index, e.instance.params) for e in found
    )
    return filled(
        "module.py.in",
        gpu=ascii(gpu.name),
        sms=gpu.sms,
        max_size=MAX_SIZE,
        layouts=LAYOUTS,
        scales=SCALES,
        dtypes={name: (code, *rest) for code, (name, *rest) in enumerate(dtypes())},
        quantity_values=inspect.getsource(quantity_values).rstrip(),
        shape_features=inspect.getsource(shape_features).rstrip(),
        instances=_rows(instances, "Instance"),
        legality=_rows((entry.layouts, entry.bounds) for entry in found),
        root=tables.root,
        splits=_rows(tables.splits),
        rankings=_rows(tables.file.rankings),
        fallback=tables.file.fallback,
        vendor=tables.vendor,
    )


def _rows(rows: Iterable[tuple[object, ...]], constructor: str = "") -> str:
    return "\n".join(f"    {constructor}{row!a}," for row in rows)
