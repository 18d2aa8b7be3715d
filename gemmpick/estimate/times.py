"""The predicted time of one call of a product, with the vendor's kernel and with the pick."""

import math
from typing import Any, NamedTuple

from gemmpick.core.dtypes import FP8
from gemmpick.core.errors import InputError
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import VENDOR, Instance
from gemmpick.core.key import DENSE, Key
from gemmpick.core.operation import AnyProblem
from gemmpick.core.problem import Problem
from gemmpick.engines import problem_in
from gemmpick.estimate import reach
from gemmpick.kernels import operation_of
from gemmpick.selector import Selector, cards, installed
from gemmpick.selector.picking import Picker
from gemmpick.serving import is_worth_a_swap, stays_with_vendor, why_not_served
from gemmpick.workloads.model_config import VLLM, LayerProduct, ProductKind
from gemmpick.workloads.model_config.layers import Routing
from gemmpick.workloads.model_config.vllm import has_own_kernel

_MOST_COLUMNS = 65_536  # of a dense stand-in for experts: selectors have seen few wider problems
_MOST_RATE_RATIO = 2  # past it, other products are limited by arithmetic, and other kernels win
_LAYERS = {"block_scaled_mm": ProductKind.BLOCK_SCALED.value}
_OWN_KERNEL = (
    "vLLM may run this layer with a kernel of its own, so torch's time stands for both sides"
)


class Times(NamedTuple):
    torch_us: float
    picked_us: float
    instance: str | None = None  # None where gemmpick does not reach the product
    reason: str | None = None  # why it does not, or how a time is estimated
    assumed: bool = False  # the time is not known


class LayerTimes:
    def __init__(self, picker: Picker, gpu: Gpu | str | None, engine: str) -> None:
        self.engine = engine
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
        self._picker, self._selector, self.timed_on = picker, selector, selector.file.gpu
        slower, faster = sorted((self.card.tflops, self.timed_on.tflops))
        if faster > _MOST_RATE_RATIO * slower and not cards.is_same(self.card, self.timed_on):
            raise InputError(
                f"{self.card.name} has no selector of its own, and the times of "
                f"{self.timed_on.name} do not predict it: their peak rates are "
                f"{self.card.tflops:.0f} and {self.timed_on.tflops:.0f} TFLOPS. Run `gemmpick "
                "tune` on that card"
            )

    def of_layer(self, product: LayerProduct) -> Times:
        if self.engine == VLLM and has_own_kernel(product.layer):
            time_us = self.dense(product.problem._replace(dtype=product.model_dtype)).torch_us
            return Times(time_us, time_us, None, _OWN_KERNEL)
        if not (cause := reach.why_not(product, self.engine)):
            problem: Any = product.vllm_problem if self.engine == VLLM else product.own_problem
            problem = problem_in(self.engine, problem)
            found = self.dense(problem) if problem.operation == DENSE else self._of_key(problem)
            if isinstance(found, Times):
                return found
            cause = found
        if routing := product.layer.routing:
            return _assumed(cause, *_experts(self, product.problem, routing))
        inputs = "fp8" if product.problem.dtype == FP8 else "unquantised"
        time_us = self.dense(product.problem).torch_us
        return _assumed(cause, time_us, f"torch's for a dense GEMM of {inputs} inputs")

    def of_problem(self, problem: Any) -> Times:
        """A workload's problem of any operation."""
        if (problem := problem_in(self.engine, problem)).operation == DENSE:
            return self.dense(problem)
        found = self._of_key(problem)
        return found if isinstance(found, Times) else self._at_peak_rates(problem, found)

    def _of_key(self, given: Key) -> Times | str:
        """By the operation's installed selector, or why it does not reach the problem."""
        operation = operation_of(given)
        key = operation.problem(**given.as_dict())
        uncovered = (
            f"no selector covers {_LAYERS.get(operation.name, operation.name)}: "
            f"`gemmpick tune --operation {operation.name}` makes one"
        )
        if not (selector := installed.of_operation(operation.name).serving(self.card)):
            return uncovered
        # A layer of experts runs on gemmpick only if both of its GEMMs can.
        gemms = [{"gemm": "gate_up"}, {"gemm": "down"}] if "gemm" in key.key_names else [{}]
        for gemm in gemms:
            part = operation.problem(**key.as_dict() | gemm)
            if refusal := why_not_served(part, self.card, selector):
                return refusal
        picked = _pick(key, self.card, selector)
        times = picked and selector.predicted_us(key, [VENDOR, picked], selector.file.gpu)
        if not (picked and times and all(map(math.isfinite, times))):
            return uncovered
        (torch_us, picked_us), lender, reasons = times, selector.file.gpu, []
        if not cards.is_same(lender, self.timed_on):
            reasons.append(
                f"the selector of {operation.name} is {lender.name}'s, so its times are scaled by "
                "the two cards' peak rates"
            )
        if operation.name == "experts" and str(key.as_dict()["dtype"]).startswith(FP8):
            torch_us = picked_us
            reasons.append(
                "torch has no kernel for fp8 experts, so gemmpick's time stands for both sides"
            )
        if operation.name == "block_scaled_mm":
            reasons.append(
                "block-scaled layers are compared with torch's kernel, and not with the one that "
                "transformers would download"
            )
        scale, reason = self._scale(key, lender), "; ".join(reasons) or None
        return Times(scale * torch_us, scale * picked_us, picked.name, reason)

    def dense(self, problem: Problem) -> Times:
        options: dict[str, Any] = problem.as_dict() | {"gpu": self.card}
        refusal = why_not_served(problem, self.card, self._selector)
        # This model is asked with our count of SMs, so only the rate of each is left to scale.
        tflops = self.timed_on.tflops * self.card.sms / self.timed_on.sms
        scale = self._scale(problem, self.timed_on._replace(tflops=tflops))
        try:
            torch_us = scale * self._picker.predict(instance=VENDOR.name, **options)
            if refusal:
                return Times(torch_us, torch_us, None, refusal)
            picked = self._picker.pick(**options)
            picked_us = scale * self._picker.predict(instance=picked, **options)
        except (LookupError, InputError):
            cause = refusal or f"the selector cannot predict some {problem.dtype} products"
            return self._at_peak_rates(problem, cause)
        if self.engine == VLLM and not is_worth_a_swap(problem, picked, torch_us, picked_us):
            return Times(torch_us, torch_us, VENDOR.name)
        return Times(torch_us, picked_us, picked.name)

    def _scale(self, problem: AnyProblem, lender: Gpu) -> float:
        """From a time on the card whose selector is used to a time on ours."""
        if cards.is_same(lender, self.card):
            return 1.0
        roofline_us = operation_of(problem).roofline_us
        return roofline_us(problem, self.card) / roofline_us(problem, lender)

    def _at_peak_rates(self, problem: AnyProblem, cause: str) -> Times:
        time_us = operation_of(problem).roofline_us(problem, self.card)
        return _assumed(cause, time_us, "the least that the card's peak rates allow")


def _pick(key: Key, gpu: Gpu, selector: Selector) -> Instance | None:
    ranking = selector.ranking(key, gpu, top=2)
    if ranking and len(operation_of(key).parts_of_layer(key)) > 1:
        if stays_with_vendor(key, gpu, selector):
            return VENDOR
        return next(each for each in ranking if each.family != VENDOR.family)
    return ranking[0] if ranking else None


def _assumed(cause: str, time_us: float, method: str) -> Times:
    reason = f"{cause}. The time is not known: for the share, it is taken as {method}"
    return Times(time_us, time_us, None, reason, assumed=True)


def _experts(predictor: LayerTimes, problem: Problem, routing: Routing) -> tuple[float, str]:
    """Tokens are routed uniformly, and the experts that get any stand side by side in one GEMM."""
    experts, chosen = routing.experts, routing.experts_per_token
    active = experts * (1 - (1 - chosen / experts) ** problem.m)
    rows = problem.m * chosen / active
    together = max(1, min(round(active), _MOST_COLUMNS // problem.n))
    stand_in = problem._replace(m=math.ceil(round(rows, 6)), n=problem.n * together)
    time_us = predictor.dense(stand_in).torch_us * active / together
    return time_us, "torch's for a dense GEMM over the experts that uniform routing would use"
