"""The tensors of one of the six GEMMs."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from gemmpick.kernels.experts.problem import GATE_UP
from gemmpick.kernels.experts_training.problem import DOWN_INPUT, TrainingGemm


class TrainingOperands(NamedTuple):
    """All are contiguous, and rows after the last offset are undefined.

    The ids, weights, places and offsets have their slots in `ExpertsOperands`, to share kernels.
    """

    a: Tensor
    b: Tensor
    c: Any = None
    order: Any = None  # int32: the pair of each sorted row
    ids: Any = None  # int64
    weights: Any = None  # float32
    places: Any = None
    offsets: Any = None
    offsets_on_host: Tensor | None = None  # for torch's kernels, in a trial
    sums: Any = None  # of `gate_up`, before the activation
    weighted: Any = None  # the activations times their weights, which `down_weight` multiplies
    of_weights: Any = None  # the gradient of `weights`


class TrainingForm(NamedTuple):
    """What a plan depends on beside the key."""

    activation: str = "silu"
    writes_weighted: bool = True


def new_outputs(gemm: TrainingGemm, form: TrainingForm, like: Tensor) -> dict[str, Tensor]:
    """The operands that the GEMM writes, by name."""
    new, pairs, inner = like.new_empty, gemm.pairs, gemm.intermediate
    outputs = {"c": new(gemm.shapes[2])}
    if gemm.gemm == GATE_UP:
        outputs["sums"] = new(pairs, 2 * inner)
        for name, count in (("order", pairs), ("places", pairs), ("offsets", gemm.experts)):
            outputs[name] = new(count, dtype=torch.int32)
    if gemm.gemm == DOWN_INPUT:
        outputs["of_weights"] = new(gemm.tokens, gemm.top_k, dtype=torch.float32)
        if form.writes_weighted:
            outputs["weighted"] = new(pairs, inner)
    return outputs
