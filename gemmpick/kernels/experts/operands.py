"""The tensors of one of the two GEMMs, and how a plan refers to them."""

from enum import IntEnum
from typing import NamedTuple

from torch import Tensor

from gemmpick.core.activations import ACTIVATIONS, CLAMPED_SWIGLU
from gemmpick.kernels.grouped.product import Gate as Gate


class ExpertsOperands(NamedTuple):
    """`gate_up` writes `places` and `offsets`, and `down` reads them."""

    a: Tensor  # the tokens for `gate_up`, and its output for `down`
    b: Tensor
    c: Tensor
    scale: Tensor | None
    ids: Tensor
    weights: Tensor
    places: Tensor  # int32: each pair's row when they are sorted, or -1 if its id is no expert's
    offsets: Tensor  # int32: where each expert's rows end
    offsets_on_host: Tensor | None = None  # for torch's kernels, in a trial
    bias: Tensor | None = None


class ExpertsSlot(IntEnum):
    A = 0
    B = 1
    C = 2
    SCALE = 3
    IDS = 4
    WEIGHTS = 5
    PLACES = 6
    OFFSETS = 7
    BIAS = 9
    SCRATCH = len(ExpertsOperands._fields)


class ExpertsForm(NamedTuple):
    """What a plan depends on beside the key. All tensors but B and its scales are contiguous."""

    gate: Gate = Gate()
    b_strides: tuple[int, ...] = ()  # none: contiguous
    scale_strides: tuple[int, ...] = ()
    ids_are_int64: bool = True  # or int32
    weights_are_float32: bool = True  # or of the output's dtype
    has_bias: bool = False

    @classmethod
    def of_layer(cls, activation: str, has_bias: bool) -> "ExpertsForm | None":
        """With all that a compiled kernel depends on. None for a gate that no kernel has."""
        if activation == CLAMPED_SWIGLU:
            return cls(Gate(activation, interleaved=True), has_bias=has_bias)
        return cls(Gate(activation), has_bias=has_bias) if activation in ACTIVATIONS else None
