"""The predicted time of one call of a product, with torch and with the pick."""

import math
from typing import Any, NamedTuple

from gemmpick.core.dtypes import FP8
from gemmpick.core.errors import InputError
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import VENDOR
from gemmpick.core.key import Key
from gemmpick.core.problem import Problem
from gemmpick.kernels import operation_of
from gemmpick.selector import cards, installed
from gemmpick.selector.picking import Picker
from gemmpick.workloads.model_config import LayerProduct, ProductKind

_MOST_COLUMNS = 65_536  # of a dense stand-in for experts: selectors have seen few wider problems


class Times(NamedTuple):
    torch_us: float
    picked_us: float
    instance: str | None = None  # None where gemmpick does not reach the product
    reason: str | None = None  # why it does not, or how a time is estimated


class LayerTimes:
    def __init__(self, picker: Picker, gpu: Gpu | str | None) -> None:
        try:
            selector, self.card = picker.matching(gpu)
        except LookupError as reason:
            raise InputError(
                f"{reason}, so gemmpick would leave every GEMM to torch there. Name another card "
                "with --gpu, or run `gemmpick tune` on this one"
            ) from None
        if not selector.file.models:
            raise InputError(
                f"the selector for {selector.file.gpu.name} has no model of times: train one "
                "without --compact"
            )
        self._picker, self.timed_on = picker, selector.file.gpu

    def times(self, product: LayerProduct) -> Times:
        if product.operation is ProductKind.DENSE:
            return self.dense(product.problem)
        if product.key and (found := self._of_key(product.key)):
            return found
        if product.key:
            command = f"gemmpick tune --operation {product.key.operation}"
            cause = f"no selector covers {product.operation}: `{command}` makes one"
        else:
            cause = f"gemmpick has no kernels for this model's form of {product.operation}"
        stand_in = _experts if product.operation is ProductKind.EXPERTS else _block_scaled
        time_us, method = stand_in(self, product)
        return _unreached(
            time_us, f"{cause}. The time is taken as {method}, which is likely too low"
        )

    def _of_key(self, given: Key) -> Times | None:
        """By the operation's installed selector, if it has a model of such keys."""
        operation = operation_of(given)
        key = operation.problem(**given.as_dict())
        selector = installed.of_operation(operation.name).serving(self.card)
        if not (selector and (ranking := selector.ranking(key, self.card, top=1))):
            return None
        times = selector.predicted_us(key, [VENDOR, ranking[0]], self.card)
        if not (times and all(map(math.isfinite, times))):
            return None
        (torch_us, picked_us), scale, reasons = times, 1.0, []
        if not cards.is_same(lender := selector.file.gpu, self.timed_on):
            scale = operation.roofline_us(key, self.timed_on) / operation.roofline_us(key, lender)
            reasons.append(
                f"the selector of {operation.name} is {lender.name}'s, so its times are scaled by "
                "the two cards' peak rates"
            )
        if key.as_dict().get("dtype") == FP8:
            torch_us = picked_us
            reasons.append(
                "torch has no kernel for fp8 experts, so gemmpick's time stands for both sides"
            )
        reason = "; ".join(reasons) or None
        return Times(scale * torch_us, scale * picked_us, ranking[0].name, reason)

    def dense(self, problem: Problem) -> Times:
        options: dict[str, Any] = problem.as_dict() | {"gpu": self.card}
        try:
            torch_us = self._picker.predict(instance=VENDOR.name, **options)
            picked = self._picker.pick(**options)
            picked_us = self._picker.predict(instance=picked, **options)
        except (LookupError, InputError):
            reason = (
                f"the selector cannot predict some {problem.dtype} products. Their time is the "
                "least that the card's peak rates allow"
            )
            return _unreached(self.card.roofline_us(problem), reason)
        return Times(torch_us, picked_us, picked.name)


def _unreached(time_us: float, reason: str) -> Times:
    return Times(time_us, time_us, None, reason)


def _block_scaled(predictor: LayerTimes, product: LayerProduct) -> tuple[float, str]:
    return predictor.dense(product.problem).torch_us, "torch's with one scale for each tensor"


def _experts(predictor: LayerTimes, product: LayerProduct) -> tuple[float, str]:
    """Tokens are routed uniformly, and the experts that get any stand side by side in one GEMM."""
    problem, experts, chosen = product.problem, product.experts, product.experts_per_token
    active = experts * (1 - (1 - chosen / experts) ** problem.m)
    rows = problem.m * chosen / active
    together = max(1, min(round(active), _MOST_COLUMNS // problem.n))
    stand_in = problem._replace(m=math.ceil(round(rows, 6)), n=problem.n * together)
    time_us = predictor.dense(stand_in).torch_us * active / together
    return time_us, "torch's for a dense GEMM over the experts that uniform routing would use"
