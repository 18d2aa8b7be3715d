"""The predicted time of one call of a product, with torch and with the pick."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from gemmpick.core.errors import InputError
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import VENDOR
from gemmpick.core.problem import Problem
from gemmpick.selector.picking import Picker
from gemmpick.workloads.model_config import LayerProduct, ProductKind

_MOST_COLUMNS = 65_536  # of a dense stand-in for experts: selectors have seen few wider problems


class Times(NamedTuple):
    torch_us: float
    picked_us: float
    instance: str | None = None  # None where gemmpick does not reach the product
    reason: str | None = None  # why it does not, and how the time is estimated


class LayerTimes:
    def __init__(self, picker: Picker, gpu: Gpu | str | None) -> None:
        try:
            tables, self.card = picker.matching(gpu)
        except LookupError as reason:
            raise InputError(
                f"{reason}, so gemmpick would leave every GEMM to torch there. Name another card "
                "with --gpu, or run `gemmpick tune` on this one"
            ) from None
        if not tables.file.models:
            raise InputError(
                f"the selector for {tables.file.gpu.name} has no model of times: train one "
                "without --compact"
            )
        self._picker, self.timed_on = picker, tables.file.gpu

    def times(self, product: LayerProduct) -> Times:
        return _BY_OPERATION[product.operation](self, product)

    def dense(self, problem: Problem) -> Times:
        sizes = problem.m, problem.n, problem.k
        options: dict[str, Any] = problem.variant._asdict() | {
            "out_dtype": problem.out_dtype,
            "layout": problem.layout,
            "dtype": problem.dtype,
            "batch": problem.batch,
            "bias": problem.bias,
            "alignment": problem.alignment,
            "gpu": self.card,
        }
        try:
            torch_us = self._picker.predict(*sizes, instance=VENDOR.name, **options)
            picked = self._picker.pick(*sizes, **options)
            picked_us = self._picker.predict(*sizes, instance=picked, **options)
        except (LookupError, InputError):
            reason = (
                f"the selector cannot predict some {problem.dtype} products. Their time is the "
                "least that the card's peak rates allow"
            )
            return _unreached(self.card.roofline_us(problem), reason)
        return Times(torch_us, picked_us, picked.name)


def _unreached(time_us: float, reason: str) -> Times:
    return Times(time_us, time_us, None, reason)


def _dense(predictor: LayerTimes, product: LayerProduct) -> Times:
    return predictor.dense(product.problem)


def _block_scaled(predictor: LayerTimes, product: LayerProduct) -> Times:
    return _unreached(
        predictor.dense(product.problem).torch_us,
        "gemmpick has no kernels for block-scaled fp8. Its time is taken as torch's with one scale "
        "for each tensor, which is likely too low",
    )


def _experts(predictor: LayerTimes, product: LayerProduct) -> Times:
    """Tokens are routed uniformly, and the experts that get any stand side by side in one GEMM."""
    problem, experts, chosen = product.problem, product.experts, product.experts_per_token
    active = experts * (1 - (1 - chosen / experts) ** problem.m)
    rows = problem.m * chosen / active
    together = max(1, min(round(active), _MOST_COLUMNS // problem.n))
    stand_in = problem._replace(m=math.ceil(round(rows, 6)), n=problem.n * together)
    return _unreached(
        predictor.dense(stand_in).torch_us * active / together,
        "gemmpick has no kernels for routed experts. Their time is taken as torch's for a dense "
        "GEMM over the experts that uniform routing would use, which is likely too low",
    )


# Where an operation gains kernels and a selector, its entry here returns their predictions.
_BY_OPERATION: dict[ProductKind, Callable[[LayerTimes, LayerProduct], Times]] = {
    ProductKind.DENSE: _dense,
    ProductKind.BLOCK_SCALED: _block_scaled,
    ProductKind.EXPERTS: _experts,
}
