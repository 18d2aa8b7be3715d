"""From a model's config or a workload to the estimate of each step."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gemmpick.core.errors import InputError
from gemmpick.core.operation import AnyProblem
from gemmpick.estimate.result import Estimate, LayerEstimate, Step
from gemmpick.estimate.times import LayerTimes, Times
from gemmpick.kernels import operation_of
from gemmpick.selector import cards
from gemmpick.workloads.model_config import LayerProduct, ProductKind, read_model

MAX_PROBLEMS = 50_000
MAX_STEPS = 1_000


def of_config(
    name: Path | str,
    config: Mapping[str, Any],
    predictor: LayerTimes,
    tokens: Sequence[int],
    tensor_parallel: int,
    dtype: str | None,
    folder: Path | None,
) -> Estimate:
    if not 1 <= len(tokens) <= MAX_STEPS:
        raise InputError(f"give from 1 to {MAX_STEPS:,} counts of tokens, not {len(tokens):,}")
    try:
        model = read_model(config, tensor_parallel, dtype=dtype, folder=folder)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    with _quietly():
        steps = [_step(count, _layers(model.products(count), predictor)) for count in tokens]
    notes = list(model.notes)
    if model.dtype == "float32" and not dtype:
        notes.append("the config says float32. If you run the model in 16 bits, give --dtype")
    return _estimate(name, model.model_type, predictor, tensor_parallel, steps, notes)


def of_workload(
    name: Path | str, counts: Mapping[AnyProblem, int], predictor: LayerTimes, notes: Sequence[str]
) -> Estimate:
    if len(counts) > MAX_PROBLEMS:
        raise InputError(f"{name}: an estimate is limited to {MAX_PROBLEMS:,} distinct problems")
    with _quietly():
        layers = [
            _layer("", str(problem), calls, predictor.of_problem(problem))
            for problem, calls in counts.items()
            if operation_of(problem).work(problem).flops
        ]
    if not layers:
        raise InputError("the workload has no GEMM")
    if any(problem.operation == "grouped_mm" for problem in counts):
        notes = [*notes, "a workload cannot hold grouped_mm's weight gradients, so none is counted"]
    return _estimate(name, None, predictor, 1, [_step(None, layers)], notes)


@contextmanager
def _quietly() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* does not cover")  # the notes say so
        yield


def _step(tokens: int | None, layers: Iterable[LayerEstimate]) -> Step:
    return Step(tokens, tuple(sorted(layers, key=lambda each: (-each.saved_us, -each.torch_us))))


def _layers(products: Iterable[LayerProduct], predictor: LayerTimes) -> Iterator[LayerEstimate]:
    alike: dict[LayerProduct, list[LayerProduct]] = {}
    for product in products:
        alike.setdefault(product._replace(layer="", calls=1), []).append(product)
    for product, group in alike.items():
        names, calls = ", ".join(each.layer for each in group), sum(each.calls for each in group)
        yield _layer(names, _described(product), calls, predictor.of_layer(product))


def _layer(names: str, problem: str, calls: int, times: Times) -> LayerEstimate:
    total = times._replace(torch_us=calls * times.torch_us, picked_us=calls * times.picked_us)
    return LayerEstimate(names, problem, calls, *total)


def _described(product: LayerProduct) -> str:
    text = str(product.problem)
    if product.operation is ProductKind.EXPERTS:
        plain = product.problem._replace(variant=product.problem.variant._replace(scale="none"))
        return f"{plain} experts={product.experts_per_token}/{product.experts}"
    if product.operation is ProductKind.BLOCK_SCALED:
        return text.replace("scale=tensor", "scale=block")
    if product.operation is ProductKind.QUANTISED:
        return f"{text} quantised"
    return text


def _estimate(
    name: Path | str,
    model_type: str | None,
    predictor: LayerTimes,
    tensor_parallel: int,
    steps: Sequence[Step],
    notes: Sequence[str],
) -> Estimate:
    card, timed_on = predictor.card, predictor.timed_on
    reasons = dict.fromkeys(each.reason for step in steps for each in step.layers if each.reason)
    notes = [*reasons, *notes]
    if not cards.is_same(card, timed_on):
        notes.insert(
            0,
            f"{card.name} has no selector of its own: the times are {timed_on.name}'s, scaled by "
            "the two cards' peak rates",
        )
    return Estimate(str(name), model_type, card.name, tensor_parallel, tuple(steps), tuple(notes))
