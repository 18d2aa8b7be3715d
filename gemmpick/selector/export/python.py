"""The Python export."""

import inspect
import json
import zlib
from binascii import b2a_base64
from collections.abc import Iterable

import numpy as np

from gemmpick.core.gpu import Gpu
from gemmpick.core.problem import LAYOUTS, MAX_SIZE, SCALES
from gemmpick.core.steps import divide, divisor
from gemmpick.selector.export.contents import Contents, ExportedModel, filled, indented
from gemmpick.selector.export.dense import dtypes
from gemmpick.selector.file import SelectorFile


def python_module(file: SelectorFile, gpu: Gpu) -> str:
    found = Contents(file, gpu, "python")
    instances = zip(file.instances, found.indices, strict=True)
    return filled(
        "selector.py.in",
        gpu=ascii(gpu.name),
        front_end=_front_end(found),
        functions=f"{inspect.getsource(divide)}\n\n{inspect.getsource(divisor)}",
        step_count=len(found.program.assignments),
        steps=indented(found.program.assignments),
        instances=_as_json(
            (each.name, each.family, index, each.params) for each, index in instances
        ),
        bounds=_as_json(found.bounds),
        legalities=_as_json(zip(found.kinds, found.bound_lists, strict=True)),
        identity=found.identity,
        winners=_as_json(found.winners.items()),
        nearest=file.nearest,
        root=file.tree.root,
        splits=_rows(found.splits),
        rankings=_rows(file.rankings),
        fallback=file.fallback,
        vendor=found.vendor,
        kind_count=len(found.problems.kinds),
        models="\n".join(_model(number, each) for number, each in enumerate(found.models)),
    )


def _front_end(found: Contents) -> str:
    problems = found.problems
    if problems.template == "keys":
        fields = {name: ascii(getattr(problems, name)) for name in ("keys", "defaults", "words")}
        return filled("keys.py.in", **fields)
    by_name = {name: (code, *rest) for code, (name, *rest) in enumerate(dtypes())}
    return filled("dense.py.in", max_size=MAX_SIZE, layouts=LAYOUTS, scales=SCALES, dtypes=by_name)


def _model(number: int, exported: ExportedModel) -> str:
    model, network = exported.model, exported.network
    fields = {
        "kinds": repr(exported.kinds),
        "terms": f"_terms_{number}",
        "named": f"_named_{number}",
        **{name: _packed(x) for name, x in (exported.arrays | model.forest._asdict()).items()},
        "weights": f"[{', '.join(_packed(weight.T) for weight in network.weights)}]",
        "biases": f"[{', '.join(map(_packed, network.biases))}]",
        "share": network.share,
        **{name: getattr(model, name) for name in ("doubt", "most_doubt", "far_margin")},
        "far_slot": exported.far_slot,
        "shortlist": tuple(model.shortlist),
    }

    def function(name: str, assignments: list[str], results: list[str]) -> str:
        body = indented([*assignments, f"return [{', '.join(results)}]"])
        return f"\ndef {fields[name]}(shared, own):\n{body}\n\n"

    arguments = indented(f"{name}={value}," for name, value in fields.items())
    definitions = function("terms", *exported.terms) + function("named", *exported.named)
    return f"{definitions}\n_MODELS.append(types.SimpleNamespace(\n{arguments}\n))\n"


def _rows(rows: Iterable[object]) -> str:
    return indented(f"{row!a}," for row in rows)


def _as_json(rows: Iterable[object]) -> str:
    """Python reads a long table many times sooner as JSON than as source."""
    text = json.dumps(list(rows), separators=(",", ":"))
    return f"json.loads({text!a})"


def _packed(array: np.ndarray) -> str:
    text = b2a_base64(zlib.compress(array.tobytes()), newline=False).decode()
    return f"_unpacked({array.dtype.char!r}, {array.shape[1] if array.ndim > 1 else 0}, {text!r})"
