"""The C export."""

import re
import sys
from collections.abc import Iterable, Sequence
from itertools import accumulate

from gemmpick.core.errors import InputError
from gemmpick.core.gpu import Gpu
from gemmpick.core.key import Param
from gemmpick.core.problem import LAYOUTS, MAX_SIZE, SCALES
from gemmpick.core.quantities import Quantities
from gemmpick.selector.export.contents import ExportedInstance, dtypes, entries, filled
from gemmpick.selector.export.model_text import c_models
from gemmpick.selector.export.translate import PRELUDE, c_function
from gemmpick.selector.features import EDGES, FUNCTIONS, NAMES, OUTPUTS, TILINGS, TRAITS
from gemmpick.selector.file import SelectorFile
from gemmpick.selector.measured import KEY_BASE, UNLIKE, in_order, key_of
from gemmpick.selector.tables import Tables

_INT64_MAX = 2**63 - 1  # no quantity comes near, so a bound may be clipped to it


def c_header(tables: Tables, gpu: Gpu) -> str:
    found = entries(tables, gpu)
    # Each list of positions ends in -1.
    orders = [(*order, -1) for order in (*tables.file.rankings, tables.file.fallback)]
    *leaf_starts, fallback_start = _starts(orders)
    first_bounds = _starts([entry.bounds for entry in found])

    def child(node: int) -> int:
        return node if node >= 0 else ~leaf_starts[~node]

    return filled(
        "header.h.in",
        gpu=literal(gpu.name),
        sms=gpu.sms,
        max_size=MAX_SIZE,
        dtype_count=len(dtypes()),
        quantity_count=len(Quantities._fields),
        feature_count=len(NAMES),
        functions="\n".join([PRELUDE, *map(c_function, FUNCTIONS)]),
        outputs=OUTPUTS,
        key_base=KEY_BASE,
        has_winners=int(bool(tables.file.measured)),
        winners=_winners(tables.file) if tables.file.measured else "",
        has_models=int(bool(tables.file.models)),
        models=c_models(tables, gpu),
        tilings="\n".join(
            f"    features[{NAMES.index(name)}] = "
            f"gemmpick_{function.__name__}(tiled, outputs, sms, {height}, {width});"
            for name, (function, height, width) in TILINGS.items()
        ),
        first_edge=NAMES.index(EDGES[0]),
        first_trait=NAMES.index(TRAITS[0]),
        layouts=", ".join(map(literal, LAYOUTS)),
        scales=", ".join(map(literal, SCALES)),
        dtype_names=", ".join(literal(name) for name, *_ in dtypes()),
        dtypes=rows_of((size, literal(scale), literal(out)) for _, size, scale, out in dtypes()),
        **instance_fields(found),
        bounds=rows_of((q, _int64(a), _int64(b)) for entry in found for q, a, b in entry.bounds),
        legality=rows_of(
            (braced(entry.layouts), first, len(entry.bounds))
            for entry, first in zip(found, first_bounds, strict=True)
        ),
        orders="\n".join(f"    {', '.join(map(str, order))}," for order in orders),
        splits=rows_of((float(t), f, child(a), child(b)) for f, t, a, b in tables.splits),
        root=child(tables.root),
        fallback_start=fallback_start,
        vendor="NULL" if tables.vendor is None else f"&gemmpick_instances[{tables.vendor}]",
    )


def instance_fields(found: Sequence[ExportedInstance]) -> dict[str, object]:
    instances = [entry.instance for entry in found]
    first_params = _starts([instance.settings for instance in instances])
    return {
        "instance_types": filled("instance.h.in"),
        "instance_count": len(found),
        "params": rows_of(
            _param(*setting) for instance in instances for setting in instance.settings
        ),
        "instances": rows_of(
            (
                literal(i.name),
                literal(i.family),
                e.table_index,
                len(i.settings),
                f"gemmpick_params + {p}",
            )
            for i, e, p in zip(instances, found, first_params, strict=True)
        ),
    }


def _winners(file: SelectorFile) -> str:
    rows = ((braced(key_of(each)), file.measured[each]) for each in in_order(file.measured))
    count, nearest = len(file.measured), int(file.nearest)
    return filled(
        "winners.h.in", winners=rows_of(rows), count=count, nearest=nearest, unlike=UNLIKE
    )


def _starts(lists: Sequence[Sequence[object]]) -> list[int]:
    """Where each list begins when all are laid end to end."""
    return list(accumulate(map(len, lists[:-1]), initial=0))


def braced(fields: Iterable[object]) -> str:
    return f"{{{', '.join(map(str, fields))}}}"


def rows_of(rows: Iterable[Iterable[object]]) -> str:
    return "\n".join(f"    {braced(row)}," for row in rows)


def _int64(number: int) -> str:
    return f"INT64_C({max(-_INT64_MAX, min(number, _INT64_MAX))})"


def _param(name: str, value: Param) -> tuple[str, str, str]:
    is_number = not isinstance(value, str) and abs(value) <= sys.float_info.max
    return literal(name), literal(str(value)), repr(float(value) if is_number else 0.0)


def literal(text: str) -> str:
    """A literal. Octal escapes leave no quote, backslash, line end or trigraph in it."""
    if "\0" in text:
        raise InputError(f"{text!r} holds a NUL character, which a C string cannot")
    encoded = text.encode(errors="surrogatepass")
    escaped = re.sub(rb'[^ -~]|["?\\]', lambda match: b"\\%03o" % match[0][0], encoded)
    return f'"{escaped.decode()}"'
