"""Every path through the kernels. With no GPU, these run under Triton's interpreter."""

import pytest
import torch

import gemmpick
from gemmpick.core.problem import LAYOUTS, Problem
from gemmpick.kernels.card import describe
from gemmpick.kernels.common.product_trial import Operands
from gemmpick.kernels.dense.panels import shuffled
from gemmpick.kernels.dense.space import SPACE
from gemmpick.selector.cards import H100
from tests.kernels.any_size import candidates
from tests.kinds import one_of_each_kind
from tests.products import DEVICE, FP8, exact, matrix, operands

GPU = describe(0) if DEVICE == "cuda" else H100


def each_kind(a, b):
    chosen = one_of_each_kind(candidates(a, b))
    assert chosen
    return chosen


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(24, 136, 776), (19, 131, 391), (24, 40, 16), (7, 5, 19)])
def test_each_layout_on_a_poisoned_output(layout, shape):
    a, b = operands(*shape, layout)
    for instance in each_kind(a, b):
        out = torch.full(shape[:2], torch.nan, dtype=a.dtype, device=DEVICE)
        assert gemmpick.matmul(a, b, out=out, instance=instance) is out
        assert torch.equal(out, exact(a, b)), instance


@pytest.mark.parametrize(
    "shape", [(1, 40, 776), (20, 136, 776), (20, 35, 391), (20, 40, 24), (7, 3, 41)]
)
def test_bias(shape):
    a, b = operands(*shape)
    bias = matrix(1, shape[1])[0]
    for instance in each_kind(a, b):
        result = gemmpick.linear(a, b.t(), bias, instance=instance)
        assert torch.equal(result, exact(a, b, bias)), instance


@pytest.mark.parametrize("shared", ["neither", "a", "b"])
@pytest.mark.parametrize("k", [392, 391, 24])
def test_batches(shared, k):
    a = matrix(9, k, "r", batch=() if shared == "a" else (3,), pad=8)
    b = matrix(k, 24, "c", batch=(1,) if shared == "b" else (3,))
    for instance in each_kind(a, b):
        assert torch.equal(gemmpick.matmul(a, b, instance=instance), exact(a, b)), instance


def test_a_batch_of_tiny_matrices_with_a_bias():
    a, b = operands(7, 5, 11, batch=(9,))
    bias = matrix(1, 5)[0]
    instances = each_kind(a, b)
    assert {"multi_entry", "simt"} <= {each.family for each in instances}
    for instance in instances:
        plan = SPACE.plan(instance, Problem(7, 5, 11, 9, dtype="float16", bias=True), GPU)
        out = torch.full((9, 7, 5), torch.nan, dtype=a.dtype, device=DEVICE)
        plan.runner(GPU)(Operands(a, b, out, bias))
        assert torch.equal(out, exact(a, b, bias)), instance


def test_resident_blocks_take_many_tiles():
    a, b = operands(8, 16, 16, batch=(140,))
    [instance, *_] = [each for each in gemmpick.candidates(a, b) if "persistent" in each.params]
    assert torch.equal(gemmpick.matmul(a, b, instance=instance), exact(a, b))


def test_more_rows_of_tiles_than_one_band():
    a, b = operands(16 * 11 + 3, 40, 16)
    assert torch.equal(gemmpick.matmul(a, b, instance="tiled_16x16x16_s2_w1"), exact(a, b))


@pytest.mark.parametrize("k", [392, 16])
def test_aligned_rows_of_odd_length(k):
    """An aligned stride says nothing about where a row ends."""
    a, b = matrix(33, k, "c", pad=7), matrix(k, 47, "r", pad=1)
    instances = each_kind(a, b)
    assert {"tma", "tiled"} <= {each.family for each in instances}
    for instance in instances:
        assert torch.equal(gemmpick.matmul(a, b, instance=instance), exact(a, b)), instance


def test_tma_is_excluded_by_pointer_and_by_stride():
    direct_tma = {"tma", "tma_split_k", "persistent_tma"}
    aligned, b = operands(128, 128, 128)
    shifted = matrix(1, 1 + 128 * 128)[0, 1:].view(128, 128)
    assert direct_tma & {each.family for each in gemmpick.candidates(aligned, b)}
    gemmpick.matmul(aligned, b, instance="tma_64x64x64_s4_w4")
    for left, right in ((shifted, b), operands(128, 131, 100)):
        assert not direct_tma & {each.family for each in gemmpick.candidates(left, right)}
        with pytest.raises(ValueError, match="cannot run"):
            gemmpick.matmul(left, right, instance="tma_64x64x64_s4_w4")
        assert torch.equal(gemmpick.matmul(left, right), exact(left, right))
        for instance in each_kind(left, right):
            assert torch.equal(gemmpick.matmul(left, right, instance=instance), exact(left, right))


@pytest.mark.parametrize(("n", "k"), [(470, 392), (38, 776), (38, 16), (40, 16)])
def test_neighbours_of_an_output_slice_are_untouched(n, k):
    a, b = operands(32, n, k)
    for instance in each_kind(a, b):
        memory = torch.full((33, 512), 7, dtype=a.dtype, device=DEVICE)
        gemmpick.matmul(a, b, out=memory[:32, :n], instance=instance)
        assert torch.equal(memory[:32, :n], exact(a, b)), instance
        assert (memory[:, n:] == 7).all() and (memory[32] == 7).all(), instance


def test_partial_sums_stay_float32_and_ignore_the_output():
    """Half of K alone would overflow float16."""
    a = torch.ones(16, 16384, dtype=torch.float16, device=DEVICE)
    b = torch.full((16, 16384), 64, dtype=torch.float16, device=DEVICE).t()
    b[8192:] = -64
    split = [each for each in each_kind(a, b) if "split_k" in each.params]
    assert split
    for instance in split:
        out = torch.full((16, 16), torch.nan, dtype=a.dtype, device=DEVICE)
        for _ in range(2):
            assert not gemmpick.matmul(a, b, out=out, instance=instance).any(), instance


@pytest.mark.parametrize("shape", [(1, 40, 64), (7, 40, 64), (9, 1, 64), (9, 40, 1), (1, 1, 1)])
@pytest.mark.parametrize("layout", ["rc", "cr"])
def test_sides_of_one(shape, layout):
    a, b = operands(*shape, layout)
    if shape[0] == 1:
        a = a.as_strided(a.shape, (0, 1))
    for instance in each_kind(a, b):
        assert torch.equal(gemmpick.matmul(a, b, instance=instance), exact(a, b)), instance


@pytest.mark.parametrize("rowwise", [False, True])
@pytest.mark.parametrize("preshuffled", [False, True])
def test_fp8_scales_and_bias(rowwise, preshuffled):
    a, b = operands(20, 144, 896 if preshuffled else 784, dtype=FP8)
    shapes = [(20, 1), (1, 144)] if rowwise else [(), ()]
    scale_a, scale_b = (2.0 ** torch.randint(-2, 2, shape, device=DEVICE) for shape in shapes)
    bias = matrix(1, 144)[0]
    expected = (a.double() @ b.double() * scale_a * scale_b + bias).half()
    b = shuffled(b) if preshuffled else b
    for instance in each_kind(a, b):
        assert (
            instance.family == "warp_specialised"
            or (instance.family == "preshuffled") == preshuffled
        )
        result = gemmpick.scaled_mm(
            a, b, scale_a, scale_b, bias=bias, out_dtype=torch.float16, instance=instance
        )
        assert torch.equal(result, expected), instance


def test_tf32_follows_torch():
    a = torch.eye(48, device=DEVICE)
    b = torch.arange(48 * 48, dtype=torch.float32, device=DEVICE).view(48, 48)
    instance = "tiled_32x32x32_s3_w4_fp32"
    for allowed in (False, True, False):
        torch.backends.cuda.matmul.allow_tf32 = allowed
        result = gemmpick.matmul(a, b, instance=instance)
        assert torch.equal(result, b) == (not allowed)
        assert any(each.family == "tma" for each in gemmpick.candidates(a, b)) == allowed


@pytest.mark.parametrize("layout", ["rc", "cr"])
@pytest.mark.parametrize("shape", [(22, 70, 202), (20, 68, 204)])
def test_rows_of_four_and_eight_bytes(layout, shape):
    a, b = operands(*shape, layout)
    for instance in each_kind(a, b):
        assert torch.equal(gemmpick.matmul(a, b, instance=instance), exact(a, b)), instance


def test_an_instance_that_is_not_offered_still_runs_by_its_name():
    a, b = operands(24, 136, 776)
    name = "tiled_32x32x128_s6_w4"
    assert name not in map(str, gemmpick.candidates(a, b))
    assert torch.equal(gemmpick.matmul(a, b, instance=name), exact(a, b))
