"""torch's own samples, errors and gradient checks for its products, under `enable()`."""

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import gemmpick
from tests.products import DEVICE
from tests.runtime.picks import SMALL_FP32, ran

pytest.importorskip("expecttest")
NAMES = "mm", "addmm", "bmm", "baddbmm", "matmul", "nn.functional.linear", "einsum", "tensordot"
pytestmark = [pytest.mark.usefixtures("selected"), pytest.mark.filterwarnings("ignore")]


def infos(name):
    from torch.testing._internal.common_methods_invocations import op_db

    # Other variants test kernels that torch itself puts in place of its own.
    return [op for op in op_db if op.name == name and op.variant_test_name in ("", "decomposed")]


def samples(name):
    """Each as a function of the tensors that need a gradient, and those tensors."""
    for info in infos(name):
        for sample in info.sample_inputs(DEVICE, torch.float32, requires_grad=True):
            for each in (sample, sample.noncontiguous()):
                leaves, tree = torch.utils._pytree.tree_flatten([each.input, *each.args])
                places = [i for i, x in enumerate(leaves) if torch.is_tensor(x)]

                def function(*tensors, op=info.op, given=(each, leaves, tree, places)):
                    each, leaves, tree, places = given
                    swapped = dict(enumerate(leaves)) | dict(zip(places, tensors, strict=True))
                    return op(*tree.unflatten(swapped.values()), **each.kwargs)

                yield function, [leaves[i].detach().requires_grad_() for i in places]


def result_and_gradients(function, inputs):
    result = function(*inputs)
    weights = torch.arange(result.numel(), device=DEVICE).view_as(result) % 3 - 1.0
    return result, *torch.autograd.grad(result, inputs, weights, materialize_grads=True)


@pytest.mark.parametrize("name", NAMES)
def test_outputs_gradients_and_strides(name):
    for function, inputs in samples(name):
        expected = result_and_gradients(function, inputs)
        with gemmpick.enable():
            found = result_and_gradients(function, inputs)
        torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-4, check_stride=True)
    assert ran()[SMALL_FP32]


@pytest.mark.parametrize("name", NAMES[:6])
def test_gradient_checks(name):
    """In float32, as no kernel takes float64. A product is linear in each input, so a large step
    loses nothing."""
    options = {"eps": 0.5, "atol": 0.02, "rtol": 0.01, "fast_mode": True, "nondet_tol": 1e-4}
    with gemmpick.enable():
        for function, inputs in list(samples(name))[::4]:
            assert gradcheck(function, inputs, check_forward_ad=True, **options)
            assert gradgradcheck(function, inputs, **options)
    assert ran()[SMALL_FP32]


def test_errors():
    half = {"dtype": torch.float16, "device": DEVICE}
    a, b, bias = torch.ones(4, 16, **half), torch.ones(16, 8, **half), torch.ones(8, **half)
    for call in (
        lambda: torch.mm(a, a),
        lambda: torch.mm(a, b.float()),
        lambda: torch.mm(a, b[:, 0]),
        lambda: torch.mm(a[None], b),
        lambda: torch.mm(a, b, out=torch.ones(4, 8, device=DEVICE)),
        lambda: torch.addmm(bias[:7], a, b),
        lambda: torch.addmm(bias[:7], a, b, beta=0),
        lambda: torch.addmm(bias.float(), a, b),
        lambda: torch.addmm(bias[None, None], a, b),
        lambda: bias.clone().addmm_(a, b),
        lambda: torch.bmm(a[None], b.expand(2, 16, 8)),
        lambda: torch.baddbmm(bias.expand(2, 1, 8), a[None], b[None]),
    ):
        answers = []
        for switch in (gemmpick.disable, gemmpick.enable):
            switch()
            try:
                answers.append(call().tolist())
            except RuntimeError as error:
                answers.append(str(error))
        assert answers[0] == answers[1]
    assert set(ran()) == {None}
