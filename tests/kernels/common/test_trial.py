import math
from itertools import pairwise

import pytest
import torch

from gemmpick.collect.collector import contenders
from gemmpick.core.instance import VENDOR
from gemmpick.core.problem import LAYOUTS, Problem, Variant
from gemmpick.kernels import operation_named, operation_of
from gemmpick.kernels.card import describe
from gemmpick.kernels.dense.families import space
from gemmpick.kernels.dense.panels import stand_in, unshuffled
from gemmpick.kernels.dense.space import SPACE
from gemmpick.kernels.dense.trial import DenseTrial


def trial_of(problem, copies=1):
    return DenseTrial(problem, copies, torch.device("cpu"))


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


FAST_FP8 = {"dtype": "float8_e4m3fn", "variant": Variant("row", "bfloat16", fast_accum=True)}
LAYER = {"tokens": 3, "top_k": 2, "experts": 4, "hidden": 128, "intermediate": 128}
KINDS = [
    FAST_FP8,
    {"dtype": "float8_e4m3fn", "variant": Variant("tensor", "float16", True), "bias": True},
    {"dtype": "float32", "variant": Variant(tf32=True)},
    {"dtype": "bfloat16", "layout": "cr", "bias": True},
    {"dtype": "float16", "layout": "rr", "batch": 2},
]


def over(*ranges, partials=torch.float32, scaled=True):
    """A kernel that sums these ranges of K, each as a partial sum of its own."""

    def run(operands):
        a, b, c, bias, scale_a, scale_b = operands
        scale = scale_a * scale_b if scaled and scale_a is not None else 1
        total = torch.zeros(c.shape) + (0 if bias is None else bias.float())
        for part in ranges:
            total += a[..., part].float() @ b[..., part, :].float() * scale
            total = total.to(partials).float()
        c.copy_(total)

    return run


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind["dtype"])
@pytest.mark.parametrize("shape", [(16, 256, 16384), (1, 1, 2**20), (48, 16, 131072), (2, 16, 144)])
def test_leaving_out_the_end_of_k_fails_at_every_k(shape, kind):
    trial, k = trial_of(Problem(*shape, **kind)), shape[2]
    for rounds_once in (True, False):
        assert trial.is_right(over(slice(k)), rounds_once)
        assert not trial.is_right(over(slice(k - 128)), rounds_once)
    assert not trial.is_right(over(slice(k - 1)))


@pytest.mark.parametrize(
    "wrong",
    [
        over(slice(16, None)),
        over(slice(9000), slice(9001, None)),
        over(slice(9016), slice(9000, None)),
        over(slice(None), scaled=False),
    ],
    ids=["start left out", "one term left out", "shares overlap", "scales left out"],
)
def test_fast_accumulation_hides_no_fault(wrong):
    assert not trial_of(Problem(16, 512, 28672, **FAST_FP8)).is_right(wrong)


@pytest.mark.parametrize("bias", [False, True])
def test_the_vendor_may_round_every_partial_sum_to_bfloat16(bias):
    shares = [slice(first, first + 2048) for first in range(0, 16384, 2048)]
    trial = trial_of(Problem(64, 256, 16384, bias=bias))
    assert trial.is_right(over(*shares, partials=torch.bfloat16), rounds_once=False)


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
    def extent(tensor):
        last = sum(
            (size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True)
        )
        return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.itemsize

    sets = trial_of(problem, copies=4).sets
    extents = sorted(extent(tensor) for each in sets for tensor in each[:3])
    assert len(extents) == 12
    assert all(end <= start for (_, end), (start, _) in pairwise(extents))


@pytest.mark.parametrize(
    "problem",
    [
        Problem(8, 16, 32, dtype="float32", bias=True, variant=Variant(tf32=True)),
        Problem(8, 16, 2048, **FAST_FP8),
        operation_named("block_scaled_mm").problem(m=4, n=128, k=256),
        operation_named("grouped_mm").problem(rows=9, groups=3, n=16, k=32, skew=1),
        operation_named("experts").problem(**LAYER, dtype="float8_e4m3fn", gemm="gate_up"),
        operation_named("experts").problem(**LAYER, dtype="float16", gemm="down"),
    ],
    ids=str,
)
def test_a_trial_neither_reads_nor_changes_a_programs_state(problem):
    def recorded():
        trial, given = operation_of(problem).space.trial(problem, 2, torch.device("cpu")), []
        trial.prepare()
        assert not trial.is_right(given.append)
        return [(x.dtype, x.double().nan_to_num().tolist()) for x in given[0] if x is not None]

    usual = recorded()
    state, precision = torch.get_rng_state(), torch.backends.cuda.matmul.fp32_precision
    torch.set_default_dtype(torch.bfloat16)
    try:
        with torch.autocast("cpu"):
            assert recorded() == usual
    finally:
        torch.set_default_dtype(torch.float32)
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.backends.cuda.matmul.fp32_precision == precision


@pytest.mark.gpu
@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind["dtype"])
def test_the_cards_own_sums_pass_at_a_long_k(kind):
    """Its matrix units and cuBLAS's partial sums must be exact on the exact operands."""
    problem, gpu = Problem(16, 4096, 28672, **kind), describe(0)
    torch.backends.cuda.matmul.allow_tf32 = problem.variant.tf32
    trial = DenseTrial(problem, 1, torch.device("cuda"))
    legal = [each for each in contenders(problem, space()) if each.legality.fits(gpu)]
    try:
        for instance in {each.family: each for each in legal}.values():
            run = SPACE.plan(instance, problem, gpu).runner(gpu)
            assert trial.is_right(run, instance != VENDOR), instance
    finally:
        torch.backends.cuda.matmul.allow_tf32 = False
