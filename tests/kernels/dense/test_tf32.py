"""Where TF32 is allowed, inputs are rounded as cuBLAS rounds them."""

import pytest
import torch

import gemmpick
from tests.kinds import one_of_each_kind
from tests.products import DEVICE, exact, matrix, operands


@pytest.fixture
def tf32():
    torch.backends.cuda.matmul.allow_tf32 = True
    yield
    torch.backends.cuda.matmul.allow_tf32 = False


def rounding_instances(a, b):
    found = one_of_each_kind(gemmpick.candidates(a, b))
    assert {"tiled", "split_k", "tma"} <= {each.family for each in found}
    return found


@pytest.mark.parametrize("layout", ["rc", "cr"])
def test_rounded_products_with_a_bias(tf32, layout):
    a, b = operands(20, 36, 200, layout, torch.float32)
    bias = matrix(1, 36, dtype=torch.float32)[0]
    for instance in rounding_instances(a, b):
        assert torch.equal(gemmpick.linear(a, b.t(), bias, instance=instance), exact(a, b, bias))


def test_tf32_inputs_are_rounded_to_the_nearest_even(tf32):
    """TF32 has steps of 1/1024 from 1 to 2. Truncation would give 0, 0, 0, 1, 1 and 1023."""
    given = torch.tensor([0.25, 0.5, 0.75, 1.5, 1.25, 1023.75], device=DEVICE)
    nearest = torch.tensor([0, 0, 1, 2, 1, 1024], device=DEVICE)
    values, expected = (
        torch.cat([1 + x / 1024, -1 - x / 1024]).repeat(128, 1) for x in (given, nearest)
    )
    eye = torch.eye(128, device=DEVICE)
    for instance in rounding_instances(eye, values):
        assert torch.equal(gemmpick.matmul(eye, values, instance=instance), expected), instance
        assert torch.equal(gemmpick.matmul(values.t(), eye, instance=instance), expected.t())


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("bits", [0x7FFFFFFF, -1, 0x7F800000])
def test_rounding_keeps_nan_and_infinity(tf32, bits):
    a, b = torch.ones(16, 128, device=DEVICE), torch.ones(128, 16, device=DEVICE)
    a.view(torch.int32)[0, 0] = bits
    for instance in rounding_instances(a, b):
        result = gemmpick.matmul(a, b, instance=instance)
        torch.testing.assert_close(result, exact(a, b), equal_nan=True)


@pytest.mark.gpu
def test_tf32_errors_are_as_small_as_cublas(tf32):
    a, b = torch.rand(512, 512, device="cuda"), torch.rand(512, 512, device="cuda").t()
    reference = a.double() @ b.double()

    def error(instance):
        return (gemmpick.matmul(a, b, instance=instance) - reference).abs().mean().item()

    truncated = [
        (each.view(torch.int32) >> 13 << 13).view(torch.float32).double() for each in (a, b)
    ]
    assert (truncated[0] @ truncated[1] - reference).abs().mean().item() > 5 * error("torch")
    for instance in rounding_instances(a, b):
        assert error(instance) <= 2 * error("torch"), instance
