"""From a model's config or a workload to the estimate of each step."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from gemmpick.core.errors import InputError
from gemmpick.core.problem import Problem
from gemmpick.estimate.result import Estimate, LayerEstimate, Step
from gemmpick.estimate.times import LayerTimes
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
) -> Estimate:
    if not 1 <= len(tokens) <= MAX_STEPS:
        raise InputError(f"give from 1 to {MAX_STEPS:,} counts of tokens, not {len(tokens):,}")
    try:
        model = read_model(config, tensor_parallel, dtype=dtype)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    steps = [_step(count, model.products(count), predictor) for count in tokens]
    notes = list(model.notes)
    if model.dtype == "float32" and not dtype:
        notes.append("the config says float32. If you run the model in 16 bits, give --dtype")
    return _estimate(name, model.model_type, predictor, tensor_parallel, steps, notes)


def of_workload(
    name: Path | str, counts: Mapping[Problem, int], predictor: LayerTimes, notes: Sequence[str]
) -> Estimate:
    if len(counts) > MAX_PROBLEMS:
        raise InputError(f"{name}: an estimate is limited to {MAX_PROBLEMS:,} distinct problems")
    products = [
        LayerProduct("", problem, calls) for problem, calls in counts.items() if problem.flops
    ]
    if not products:
        raise InputError("the workload has no GEMM")
    return _estimate(name, None, predictor, 1, [_step(None, products, predictor)], notes)


def _step(tokens: int | None, products: Iterable[LayerProduct], predictor: LayerTimes) -> Step:
    alike: dict[LayerProduct, list[LayerProduct]] = {}
    for product in products:
        alike.setdefault(product._replace(layer="", calls=1), []).append(product)
    layers = []
    for product, group in alike.items():
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* does not cover")  # the notes say so
            torch_us, picked_us, instance, reason = predictor.times(product)
        calls = sum(each.calls for each in group)
        names = ", ".join(each.layer for each in group)
        times = calls * torch_us, calls * picked_us
        layers.append(LayerEstimate(names, _described(product), calls, *times, instance, reason))
    return Step(tokens, tuple(sorted(layers, key=lambda each: (-each.saved_us, -each.torch_us))))


def _described(product: LayerProduct) -> str:
    text = str(product.problem)
    if product.operation is ProductKind.EXPERTS:
        plain = product.problem._replace(variant=product.problem.variant._replace(scale="none"))
        return f"{plain} experts={product.experts_per_token}/{product.experts}"
    if product.operation is ProductKind.BLOCK_SCALED:
        return text.replace("scale=tensor", "scale=block")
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
        notes.insert(0, f"{card.name} has no selector of its own: the times are {timed_on.name}'s")
    return Estimate(str(name), model_type, card.name, tensor_parallel, tuple(steps), tuple(notes))
