"""Every path through the kernels. With no GPU, these run under Triton's interpreter."""

import pytest
import torch

import gemmpick
from gemmpick.core.problem import LAYOUTS
from gemmpick.kernels.dense import families
from gemmpick.kernels.dense.panels import shuffled
from gemmpick.kernels.dense.retired import RETIRED
from tests.kinds import one_of_each_kind
from tests.products import DEVICE, FP8, exact, matrix, operands


def each_kind(a, b):
    chosen = one_of_each_kind(gemmpick.candidates(a, b))
    assert chosen
    return chosen


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(24, 136, 776), (19, 131, 391)])
def test_each_layout_on_a_poisoned_output(layout, shape):
    a, b = operands(*shape, layout)
    for instance in each_kind(a, b):
        out = torch.full(shape[:2], torch.nan, dtype=a.dtype, device=DEVICE)
        assert gemmpick.matmul(a, b, out=out, instance=instance) is out
        assert torch.equal(out, exact(a, b)), instance


@pytest.mark.parametrize("shape", [(1, 40, 776), (20, 136, 776), (20, 35, 391)])
def test_bias(shape):
    a, b = operands(*shape)
    bias = matrix(1, shape[1])[0]
    for instance in each_kind(a, b):
        result = gemmpick.linear(a, b.t(), bias, instance=instance)
        assert torch.equal(result, exact(a, b, bias)), instance


@pytest.mark.parametrize("shared", ["neither", "a", "b"])
@pytest.mark.parametrize("k", [392, 391])
def test_batches(shared, k):
    a = matrix(9, k, "r", batch=() if shared == "a" else (3,), pad=8)
    b = matrix(k, 24, "c", batch=(1,) if shared == "b" else (3,))
    for instance in each_kind(a, b):
        assert torch.equal(gemmpick.matmul(a, b, instance=instance), exact(a, b)), instance


def test_resident_blocks_take_many_tiles():
    a, b = operands(8, 16, 16, batch=(140,))
    [instance, *_] = [each for each in gemmpick.candidates(a, b) if "persistent" in each.params]
    assert torch.equal(gemmpick.matmul(a, b, instance=instance), exact(a, b))


def test_more_rows_of_tiles_than_one_band():
    a, b = operands(16 * 11 + 3, 40, 16)
    assert torch.equal(gemmpick.matmul(a, b, instance="tiled_16x16x16_s2_w1"), exact(a, b))


def test_aligned_rows_of_odd_length():
    """An aligned stride says nothing about where a row ends."""
    a, b = matrix(33, 392, "c", pad=7), matrix(392, 47, "r", pad=1)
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


def test_neighbours_of_an_output_slice_are_untouched():
    a, b = operands(32, 470, 392)
    for instance in each_kind(a, b):
        memory = torch.full((33, 512), 7, dtype=a.dtype, device=DEVICE)
        gemmpick.matmul(a, b, out=memory[:32, :470], instance=instance)
        assert torch.equal(memory[:32, :470], exact(a, b)), instance
        assert (memory[:, 470:] == 7).all() and (memory[32] == 7).all(), instance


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
        assert (instance.family == "preshuffled") == preshuffled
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
        assert torch.equal(result, b) == (not allowed or DEVICE == "cpu")
        assert any(each.family == "tma" for each in gemmpick.candidates(a, b)) == allowed


@pytest.mark.parametrize("layout", ["rc", "cr"])
@pytest.mark.parametrize("shape", [(22, 70, 202), (20, 68, 204)])
def test_rows_of_four_and_eight_bytes(layout, shape):
    a, b = operands(*shape, layout)
    for instance in each_kind(a, b):
        assert torch.equal(gemmpick.matmul(a, b, instance=instance), exact(a, b)), instance


def test_a_retired_instance_is_not_offered_and_still_runs_by_name():
    assert families.named().keys() - {each.name for each in families.space()} == RETIRED
    a, b = operands(24, 136, 776)
    name = "tiled_32x32x128_s6_w4"
    assert name in RETIRED and name not in map(str, gemmpick.candidates(a, b))
    assert torch.equal(gemmpick.matmul(a, b, instance=name), exact(a, b))
