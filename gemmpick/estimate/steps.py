"""From a model's config or a workload to the estimate of each step."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from gemmpick.core.errors import InputError
from gemmpick.core.operation import AnyProblem
from gemmpick.estimate.result import Estimate, LayerEstimate, Step
from gemmpick.estimate.times import LayerTimes, Times
from gemmpick.kernels import operation_of
from gemmpick.selector import cards
from gemmpick.workloads.model_config import VLLM, LayerProduct, ProductKind, TransformerModel
from gemmpick.workloads.model_config.vllm import MOST_GRAPH_TOKENS

MAX_PROBLEMS = 50_000
MAX_STEPS = 1_000


def check_steps(tokens: Sequence[int]) -> None:
    if not 1 <= len(tokens) <= MAX_STEPS:
        raise InputError(f"give from 1 to {MAX_STEPS:,} counts of tokens, not {len(tokens):,}")


def of_model(
    name: Path | str,
    model: TransformerModel,
    predictor: LayerTimes,
    tokens: Sequence[int],
    requests: int | None,
    tensor_parallel: int,
) -> Estimate:
    with _quietly():
        steps = [_step(n, _layers(model.products(n, requests), predictor)) for n in tokens]
    notes = list(model.notes)
    if model.engine == VLLM and not requests:
        notes.append(
            f"a step of up to {MOST_GRAPH_TOKENS} tokens is taken to decode that many requests, "
            "and a longer one to read one prompt. --requests changes that"
        )
    if model.dtype == "float32":
        notes.append("the model is in float32. If you run it in 16 bits, give --dtype")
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
    return _estimate(name, None, predictor, 1, [_step(None, layers)], notes)


@contextmanager
def _quietly() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* does not cover")  # the notes say so
        yield


def _step(tokens: int | None, layers: Iterable[LayerEstimate]) -> Step:
    return Step(tokens, tuple(sorted(layers, key=lambda each: (-each.saved_us, -each.torch_us))))


def _layers(products: Iterable[LayerProduct], predictor: LayerTimes) -> Iterator[LayerEstimate]:
    alike: dict[tuple[str, Times], list[LayerProduct]] = {}
    for product in products:
        alike.setdefault((_described(product), predictor.of_layer(product)), []).append(product)
    for (problem, times), group in alike.items():
        names = ", ".join(dict.fromkeys(each.layer.name for each in group))
        yield _layer(names, problem, sum(each.calls for each in group), times)


def _layer(names: str, problem: str, calls: int, times: Times) -> LayerEstimate:
    total = times._replace(torch_us=calls * times.torch_us, picked_us=calls * times.picked_us)
    return LayerEstimate(names, problem, calls, *total)


def _described(product: LayerProduct) -> str:
    text = str(product.problem)
    if routing := product.layer.routing:
        plain = product.problem._replace(variant=product.problem.variant._replace(scale="none"))
        return f"{plain} experts={routing.experts_per_token}/{routing.experts}"
    if product.kind is ProductKind.BLOCK_SCALED:
        return text.replace("scale=tensor", "scale=block")
    if product.kind is ProductKind.QUANTISED:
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
    about = str(name), model_type, card.name, tensor_parallel
    return Estimate(*about, tuple(steps), tuple(notes), predictor.engine)
