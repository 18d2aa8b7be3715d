"""Preparing a weight once, for every product that follows."""

import torch
from torch import Tensor

from gemmpick.core.dtypes import FP8
from gemmpick.core.errors import InputError
from gemmpick.core.problem import Problem, default_variant
from gemmpick.kernels import operation_of
from gemmpick.kernels.dense.panels import is_preshuffled, is_worth_shuffling, shuffled
from gemmpick.runtime import ranking
from gemmpick.runtime.eager import serves
from gemmpick.runtime.notices import warn_once
from gemmpick.runtime.selectors import card_of


def preshuffle(weight: Tensor) -> Tensor:
    """An fp8 weight in the order that the kernels stream fastest. `scaled_mm` takes it as `b`.

    K is the weight's contiguous side, so `layer.weight` and `layer.weight.t()` give the same.
    Where the selector has no kernel for a shuffled weight of this shape, the result is the plain
    K by N view, with one warning.
    """
    if not isinstance(weight, Tensor):
        raise TypeError(f"preshuffle takes a tensor, not {weight!r}")
    if is_preshuffled(weight):
        return weight
    if weight.dtype != torch.float8_e4m3fn or weight.dim() != 2 or 1 not in weight.stride():
        raise InputError(
            f"preshuffle takes a {FP8} matrix that is contiguous along K, not {weight.dtype} "
            f"of shape {tuple(weight.shape)} and strides {weight.stride()}"
        )
    b = weight.t() if weight.stride(1) == 1 else weight
    if not serves(b):
        return b
    if reason := _obstacle(b):
        warn_once(f"preshuffle leaves a weight in its plain order: {reason}")
        return b
    return shuffled(b.detach())


def _obstacle(b: Tensor) -> str | None:
    (k, n), gpu = b.shape, card_of(device := b.get_device())
    variant = default_variant(FP8)._replace(preshuffled=True)
    problem = Problem(1, n, k, dtype=FP8, variant=variant)
    if refusal := operation_of(problem).refusal(problem):
        return refusal
    if not is_worth_shuffling(n, k, lambda x: ranking.picks(x, gpu, device, x).instances[0]):
        return (
            f"the selector picks no kernel for it on the {gpu.name}. "
            "`gemmpick tune --workload` with preshuffled problems times them"
        )
    return None
