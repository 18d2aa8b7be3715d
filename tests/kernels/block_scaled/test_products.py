import pytest
import torch

from gemmpick.core.instance import VENDOR
from gemmpick.kernels.block_scaled.device.gemm import BlockForm
from gemmpick.kernels.block_scaled.device.packing import quantise_plan
from gemmpick.kernels.block_scaled.problem import key_of
from gemmpick.kernels.block_scaled.space import SPACE
from gemmpick.kernels.block_scaled.vendor import torch_product
from gemmpick.kernels.card import describe
from gemmpick.selector.cards import H100
from tests.conftest import HAS_GPU
from tests.kernels.block_scaled.cases import (
    OURS,
    OUT,
    STRIDES,
    TRIED,
    expected,
    rows_for,
    scaled,
)
from tests.kernels.gluon_stand_in import runner
from tests.products import DEVICE, FP8, matrix

# With few SMs, K is split into shares of several steps and of unequal length.
GPU = (describe(torch.cuda.current_device()) if HAS_GPU else H100)._replace(sms=4)
UNSPLIT = [each for each in TRIED if "split_k" not in each.params]


def product(instance, a, b, scale_a, scale_b, bias=None, dtype=OUT):
    (m, k), n = a.shape, b.shape[1]
    memory = torch.full((m + 2, n + 16), torch.nan, dtype=dtype, device=DEVICE)
    c, key = memory[1:-1, :n], key_of(m, n, k, dtype)
    assert instance.legality.admits(key)
    rows = a.stride(0), b.stride(1), c.stride(0)
    form = BlockForm(rows, scale_a.stride(), scale_b.stride(), bias is not None)
    runner(SPACE.plan(instance, key, GPU, form), GPU)((a, b, c, bias, scale_a, scale_b))
    assert memory.isnan().sum() == memory.numel() - c.numel()
    return c


@pytest.mark.parametrize("instance", TRIED, ids=str)
def test_partial_tiles_and_blocks_with_a_bias(instance):
    """K is six blocks and a part, so a tile of two blocks ends with one that does not exist."""
    given, bias = scaled(rows_for(instance), 144, 784, pad=16), matrix(1, 144, dtype=OUT)[0]
    assert torch.equal(product(instance, *given, bias), expected(*given, bias))


@pytest.mark.parametrize("strides", STRIDES)
@pytest.mark.parametrize("instance", TRIED if HAS_GPU else UNSPLIT[-2:], ids=str)
def test_scales_in_any_strides(instance, strides):
    given = scaled(rows_for(instance), 192, 768 if HAS_GPU else 256, strides)
    assert torch.equal(product(instance, *given), expected(*given))


@pytest.mark.parametrize("instance", UNSPLIT, ids=str)
def test_a_last_partial_block_has_its_own_scale(instance):
    m = rows_for(instance)
    a, b = (torch.ones(rows, 192, device=DEVICE).to(FP8) for rows in (m, 128))
    of_a = torch.tensor([1.0, 4.0], device=DEVICE).repeat(m, 1)
    assert (product(instance, a, b.t(), of_a, of_a.new_ones(2, 1)) == 128 + 4 * 64).all()


def test_a_float32_output_over_several_tiles_of_rows():
    given = scaled(150, 80, 128)
    result = product(OURS[0], *given, dtype=torch.float32)
    assert torch.equal(result, expected(*given, dtype=torch.float32))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize(
    "sizes", [(8, 256, 512), (5, 192, 784), (1, 16, 16), (3, 20, 130)], ids=str
)
@pytest.mark.parametrize("strides", STRIDES)
def test_torchs_product_takes_what_its_kernel_does_not(strides, sizes, dtype):
    a, b, *of_both = given = scaled(*sizes, strides)
    for bias in (None, matrix(1, sizes[1], dtype=dtype)[0]):
        c = torch.full(sizes[:2], torch.nan, dtype=dtype, device=DEVICE)
        torch_product(a, b, c, bias, *of_both)
        assert torch.equal(c, expected(*given, bias, dtype))


def test_a_trial_accepts_the_kernels_and_notices_a_misread_scale():
    key = key_of(12, 144, 400, OUT)
    trial = SPACE.trial(key, 2, torch.device(DEVICE))
    assert trial.is_right(SPACE.plan(VENDOR, key, GPU).runner(GPU), rounds_once=False)
    run = SPACE.plan(OURS[0], key, GPU).runner(GPU)
    assert trial.is_right(run)
    for name, side in (("scale_a", 0), ("scale_a", 1), ("scale_b", 0), ("scale_b", 1)):

        def misread(operands, name=name, side=side):
            right = getattr(operands, name)
            run(operands._replace(**{name: torch.empty_like(right).copy_(right.roll(1, side))}))

        assert not trial.is_right(misread), (name, side)


def test_activations_are_quantised_by_each_blocks_largest_value():
    x = (torch.randn(19, 288, device=DEVICE) * 30).to(OUT)[:, :272]
    x[3, 128:256] = 0
    values = torch.empty(19, 272, dtype=FP8, device=DEVICE)
    of_x = torch.empty(3, 19, device=DEVICE).t()
    plan = quantise_plan(19, 272, x.stride(0), str(OUT).removeprefix("torch."), GPU)
    plan.runner(GPU)((x, values, of_x))
    largest = torch.stack([block.abs().amax(1) for block in x.float().split(128, 1)], 1)
    torch.testing.assert_close(of_x * 448, largest)
    each = of_x.repeat_interleave(128, 1)[:, :272]
    assert ((values.float() * each - x).abs() <= x.abs() / 15.9 + each / 1000).all()
