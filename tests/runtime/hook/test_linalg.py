"""torch's own samples of `torch.linalg`, under `enable()` with TF32 allowed."""

import pytest
import torch

import gemmpick
from tests.products import DEVICE
from tests.runtime.picks import SMALL_FP32, ran

pytest.importorskip("expecttest")
pytestmark = [pytest.mark.usefixtures("selected"), pytest.mark.filterwarnings("ignore")]
PARTS = 4
SAMPLES_OF_EACH = 3
# torch lets these or their gradients use TF32, and forbids it in the rest.
USE_TF32 = {"inv", "inv_ex", "tensorinv", "matrix_power", "multi_dot", "householder_product"}


def infos():
    from torch.testing._internal.common_methods_invocations import op_db

    named = (op for op in op_db if op.name.startswith("linalg.") or op.name == "matrix_exp")
    return [op for op in named if op.supports_dtype(torch.float32, DEVICE)]


def largest_samples(info):
    """Only the largest reach a product of more than a few elements."""
    has_gradient = torch.float32 in info.supported_backward_dtypes(DEVICE)
    samples = info.sample_inputs(DEVICE, torch.float32, requires_grad=has_gradient)
    by_size = sorted(samples, key=lambda each: -sum(x.numel() for x in tensors_in(each.input)))
    return by_size[:SAMPLES_OF_EACH]


def tensors_in(*trees):
    return [x for x in torch.utils._pytree.tree_leaves(trees) if torch.is_tensor(x)]


def results_and_gradients(info, sample):
    results = tensors_in(info.op(sample.input, *sample.args, **sample.kwargs))
    losses = [x.abs().sum() for x in results if x.requires_grad]
    inputs = [x for x in tensors_in(sample.input, sample.args) if x.requires_grad]
    if losses:
        results += torch.autograd.grad(sum(losses), inputs, materialize_grads=True)
    return [x.detach() for x in results]


def error_of(found, exact):
    """Relative to the norm, over the elements that are finite at full precision."""
    found, exact = (x[exact.isfinite()].to(torch.complex128) for x in (found, exact))
    return ((found - exact).norm() / exact.norm().clamp(min=1)).item()


@pytest.mark.gpu
@pytest.mark.parametrize("part", range(PARTS))
def test_linear_algebra_is_as_accurate_as_the_precision_that_torch_allows(part):
    for info in infos()[part::PARTS]:
        # The "singular" variant of pinv first multiplies its two inputs.
        name, variant = info.name.removeprefix("linalg."), info.variant_test_name
        bound = 2e-2 if name in USE_TF32 or (name, variant) == ("pinv", "singular") else 1e-4
        for sample in largest_samples(info):
            expected = results_and_gradients(info, sample)
            torch.backends.cuda.matmul.allow_tf32 = True
            try:
                with gemmpick.enable():
                    found = results_and_gradients(info, sample)
            finally:
                torch.backends.cuda.matmul.allow_tf32 = False
            assert max(map(error_of, found, expected)) < bound, (name, variant)
    assert ran()[SMALL_FP32]
