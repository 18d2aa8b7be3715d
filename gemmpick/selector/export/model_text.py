"""A selector's models as C and as Python. Each follows `gemmpick.selector.predictor`."""

import inspect
from binascii import b2a_base64
from collections.abc import Iterable, Sequence
from itertools import accumulate, chain

import numpy as np

from gemmpick.core.dtypes import ITEM_BYTES
from gemmpick.core.gpu import Gpu
from gemmpick.core.problem import LAYOUTS
from gemmpick.core.steps import PROBLEM_INPUTS, divide, divisor
from gemmpick.selector.export.contents import filled
from gemmpick.selector.export.steps import StepWriter
from gemmpick.selector.model import (
    LARGEST_FEATURE,
    LEAST_US,
    LOG_OFFSET,
    MOST_DEVIATIONS,
    Model,
    Network,
)
from gemmpick.selector.ranker import Ranker
from gemmpick.selector.tables import Tables

_LIMITS = {
    "largest": LARGEST_FEATURE,
    "least_us": LEAST_US,
    "log_offset": LOG_OFFSET,
    "most_deviations": MOST_DEVIATIONS,
}
_LANES = 32  # outputs of a layer that the C code sums at once


def c_models(tables: Tables, gpu: Gpu) -> str:
    """Defines `gemmpick_by_model`, where there is a model."""
    if not tables.file.models:
        return ""
    calls = [
        f"    if (gemmpick_kinds_{number}[dtype] >> layout & 1)\n"
        f"        return gemmpick_best_{number}(inputs, layout, dtype, numbers);"
        for number in range(len(tables.file.models))
    ]
    definitions, inputs = c_definitions(tables, gpu), len(PROBLEM_INPUTS)
    return filled("by_model.h.in", definitions=definitions, calls="\n".join(calls), inputs=inputs)


def c_definitions(tables: Tables, gpu: Gpu) -> str:
    """The arithmetic that models need, and a `gemmpick_best_N` for each."""
    models = (_c_model(n, ranker, gpu, tables) for n, ranker in enumerate(_rankers(tables)))
    return filled("models.h.in", models="\n".join(models), **_LIMITS)


def _rankers(tables: Tables) -> list[Ranker]:
    return [Ranker(model, tables.file.instances) for model in tables.file.models]


def _c_model(number: int, ranker: Ranker, gpu: Gpu, tables: Tables) -> str:
    model, features = ranker.model, ranker.model.features
    writer, network = StepWriter(features, gpu, "c"), _network(model)
    terms = list(chain(*features.terms.values()))

    def body(results: Sequence[int]) -> str:
        lines = [f"const double {name} = {text};" for name, text in writer.for_instance(results)]
        lines += [f"out[{at}] = gemmpick_cut({writer.value(x)});" for at, x in enumerate(results)]
        return "\n".join(f"    {line}" for line in lines)

    widths = [len(features.named), *(-(-w.shape[1] // _LANES) * _LANES for w in network.weights)]
    weights, biases = [], []
    for weight, bias, rows, width in zip(
        network.weights, network.biases, widths, widths[1:], strict=False
    ):
        weight = _padded(weight, rows, width)
        weights.append(weight.reshape(rows, -1, _LANES).swapaxes(0, 1).ravel())
        biases.append(_padded(bias, len(bias), width).ravel())
    forest, count = model.forest, len(model.instances)
    thresholds = np.where(forest.left, forest.value, np.finfo("f").max)
    lefts = np.arange(len(forest.left)) + forest.left
    return filled(
        "model.h.in",
        id=number,
        kinds=_listed(_served(model, tables)),
        count=count,
        positions=_listed(ranker.positions),
        vendors=_listed(ranker.is_vendor * 1),
        parameter_count=len(features.parameters),
        parameters=_listed([*_parameters(model).ravel().tolist(), 0]),
        steps=len(features.steps),
        shared="\n".join(f"    {name} = {text};" for name, text in writer.shared()),
        terms=body([*terms, features.mode]),
        term_count=len(terms),
        part_count=len(features.terms),
        part_ends=_listed(accumulate(map(len, features.terms.values()))),
        named=body([*features.named.values(), features.floor, features.margin]),
        named_count=len(features.named),
        input_count=len(model.input_names),
        rates=_floats(model.costs.rates),
        modes=model.costs.rows.shape[1],
        rows=_listed(model.costs.rows.ravel()),
        scales=_floats(model.costs.shortlist_scales),
        shortlist=min(model.shortlist, count),
        most_listed=min(model.shortlist, count) + ranker.is_vendor.sum(),
        tree_count=forest.roots.shape[1],
        depth=forest.depth(),
        roots=_listed(forest.roots.T.ravel()),
        nodes="\n".join(
            f"{{{threshold!s}f,{feature},{left}}},"
            for threshold, feature, left in zip(thresholds, forest.feature, lefts, strict=True)
        ),
        leaves=_floats(np.where(forest.left, 0, forest.value)),
        centre=_floats(network.centre),
        spread=_floats(network.spread),
        layer_count=len(weights),
        widths=_listed(widths),
        widest=max(widths),
        weights=_floats(np.concatenate(weights)),
        biases=_floats(np.concatenate(biases)),
        share=repr(network.share),
        doubt=repr(model.doubt),
        most_doubt=repr(model.most_doubt),
    )


def python_models(tables: Tables, gpu: Gpu) -> str:
    """Defines `_by_model`."""
    if not tables.file.models:
        return "def _by_model(*_):\n    return []"
    models = (_python_model(n, ranker, gpu, tables) for n, ranker in enumerate(_rankers(tables)))
    return filled(
        "models.py.in",
        functions=f"{inspect.getsource(divide)}\n\n{inspect.getsource(divisor)}",
        models="\n".join(models),
        **_LIMITS,
    )


def _python_model(number: int, ranker: Ranker, gpu: Gpu, tables: Tables) -> str:
    model, features = ranker.model, ranker.model.features
    writer, network = StepWriter(features, gpu, "python"), _network(model)

    def body(results: Sequence[int]) -> str:
        lines = [f"{name} = {text}" for name, text in writer.for_instance(results)]
        lines.append(f"return [{', '.join(map(writer.value, results))}]")
        return "\n".join(f"    {line}" for line in lines)

    return filled(
        "model.py.in",
        id=number,
        kinds=_served(model, tables),
        steps=len(features.steps),
        shared="\n".join(f"    {name} = {text}" for name, text in writer.shared()),
        terms=body([*chain(*features.terms.values()), features.mode]),
        named=body([*features.named.values(), features.floor, features.margin]),
        part_ends=list(accumulate(map(len, features.terms.values()))),
        positions=ranker.positions.tolist(),
        vendors=ranker.is_vendor.tolist(),
        parameters=_parameters(model).tolist(),
        **{name: _packed(array) for name, array in model.costs._asdict().items()},
        **{name: _packed(array) for name, array in model.forest._asdict().items()},
        centre=_packed(network.centre),
        spread=_packed(network.spread),
        weights=", ".join(_packed(weight.T) for weight in network.weights),
        biases=", ".join(map(_packed, network.biases)),
        share=repr(network.share),
        shortlist=model.shortlist,
        doubt=repr(model.doubt),
        most_doubt=repr(model.most_doubt),
    )


def _network(model: Model) -> Network:
    """One of weight 0 where the model has none, so that the exported code has one path."""
    ones = np.ones(len(model.features.named), "f")
    biases = np.zeros((len(model.instances), 1), "f")
    return model.network or Network(ones, ones, [ones[:, None]], [biases], 0.0)


def _parameters(model: Model) -> np.ndarray:
    return np.reshape([*model.features.parameters.values()], (-1, len(model.instances))).T


def _served(model: Model, tables: Tables) -> list[int]:
    """A mask of layouts for each dtype; for keys, 0 or 1 for each kind that has a winner."""
    if tables.file.keys:
        kinds = {key.kind for key in tables.file.measured}
        return [int(kind in model.kinds) for kind in sorted(kinds)]
    return [
        sum(((layout, dtype) in model.kinds) << place for place, layout in enumerate(LAYOUTS))
        for dtype in ITEM_BYTES
    ]


def _padded(matrix: np.ndarray, rows: int, columns: int) -> np.ndarray:
    return np.pad(matrix, ((0, rows - len(matrix)), (0, columns - matrix.shape[1])))


def _listed(values: Iterable[object]) -> str:
    """A few to a line: compilers limit a line's length."""
    return "".join(f"{x!s}," + "\n" * (at % 12 == 11) for at, x in enumerate(values)).rstrip()


def _floats(array: np.ndarray) -> str:
    return _listed(f"{value!s}f" if value else 0 for value in array.astype("f").ravel())


def _packed(array: np.ndarray) -> str:
    text = b2a_base64(array.tobytes(), newline=False).decode()
    return f"_unpacked({array.dtype.char!r}, {array.shape[1] if array.ndim > 1 else 0}, {text!r})"
