import math
from itertools import pairwise

import pytest
import torch

from gemmpick.collect.trial import Trial
from gemmpick.kernels.panels import stand_in, unshuffled
from gemmpick.kernels.plan import Call
from gemmpick.problem import LAYOUTS, Problem, Variant


def trial_of(problem, copies=1):
    torch.manual_seed(0)
    return Trial(Call.of(problem), copies, torch.device("cpu"))


def exact(operands):
    bias = 0 if operands.bias is None else operands.bias.double()
    operands.c.copy_(operands.a.double() @ operands.b.double() + bias)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("more", [{}, {"bias": True}, {"batch": 3}, {"alignment": (16, 16, 16)}])
def test_a_right_product_passes(layout, dtype, more):
    assert trial_of(Problem(33, 17, 70, layout=layout, dtype=dtype, **more)).is_right(exact)


@pytest.mark.parametrize("rounds_once", [True, False])
@pytest.mark.parametrize("error", [math.nan, math.inf, 2.0, -2.0])
def test_one_wrong_element_fails(error, rounds_once):
    def nearly(operands):
        exact(operands)
        operands.c[-1, -1] += error

    assert not trial_of(Problem(129, 129, 64)).is_right(nearly, rounds_once)


def test_what_an_earlier_run_wrote_does_not_count():
    trial = trial_of(Problem(16, 16, 16))
    assert trial.is_right(exact)
    assert not trial.is_right(lambda operands: None)


@pytest.mark.parametrize(("read", "right"), [(unshuffled, True), (stand_in, False)])
def test_a_preshuffled_weight_must_be_read_in_its_order(read, right):
    def scaled(operands):
        a, b, c, _, scale_a, scale_b = operands
        c.copy_(a.double() @ read(b).double() * scale_a * scale_b)

    variant = Variant("row", "bfloat16", preshuffled=True)
    trial = trial_of(Problem(5, 32, 256, dtype="float8_e4m3fn", variant=variant))
    assert trial.is_right(scaled) == right


def test_a_forgotten_bias_fails():
    trial = trial_of(Problem(16, 16, 4096, bias=True))
    assert not trial.is_right(lambda operands: exact(operands._replace(bias=None)))


@pytest.mark.parametrize(("partials", "right"), [(torch.float32, True), (torch.float16, False)])
def test_partial_sums_must_stay_float32(partials, right):
    def split_k(operands):
        parts = zip(operands.a.float().chunk(8, 1), operands.b.float().chunk(8, 0), strict=True)
        operands.c.copy_(sum((a @ b).to(partials).float() for a, b in parts))

    trial = trial_of(Problem(64, 64, 2048, dtype="float16"))
    assert trial.is_right(split_k) == right
    assert trial.is_right(split_k, rounds_once=False)  # the allowance that cuBLAS gets


@pytest.mark.parametrize(
    "problem",
    [Problem(16, 2048, 2048), Problem(5, 7, 3, 4, "cr"), Problem(5, 7, 3, alignment=(16, 16, 16))],
)
def test_operand_sets_share_no_memory(problem):
    """R18"""

    def extent(tensor):
        last = sum(
            (size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True)
        )
        return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.itemsize

    sets = trial_of(problem, copies=4).sets
    extents = sorted(extent(tensor) for each in sets for tensor in each[:3])
    assert len(extents) == 12
    assert all(end <= start for (_, end), (start, _) in pairwise(extents))
