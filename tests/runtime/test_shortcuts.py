"""A repeated call skips the decision, and a call that only looks like it does not."""

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.flop_counter import FlopCounterMode

import gemmpick
from gemmpick.problem import Problem
from gemmpick.runtime import eager
from tests.products import DEVICE, FP8, exact, operands
from tests.runtime.picks import LARGE, SMALL, SMALL_FP32, names, same, whole


def settled(function, *arguments, **options):
    return [function(*arguments, **options) for _ in range(3)][-1]


@pytest.fixture
def usual(launches):
    """The arguments of a call that has a short cut to a kernel."""
    arguments = whole(4, 16), whole(8, 16), whole(8)
    gemmpick.linear(*arguments)
    launches.clear()
    return arguments


@pytest.mark.parametrize(("m", "kernels"), [(16, 4), (80, 0)])
def test_new_tensors_of_a_known_kind_are_not_decided_about(m, kernels, launches, monkeypatch):
    def products():
        x, weight, bias = whole(m, 32), whole(16, 32), whole(16)
        same(gemmpick.linear(x, weight), exact(x, weight.t()))
        same(gemmpick.linear(x, weight, bias), exact(x, weight.t(), bias))
        same(gemmpick.matmul(x, weight.t()), exact(x, weight.t()))
        a, b = operands(m, 16, 32, dtype=FP8)
        scales = (torch.full((), scale, device=DEVICE) for scale in (2.0, 0.25))
        scaled = gemmpick.scaled_mm(a, b, *scales, bias=bias, out_dtype=bias.dtype)
        same(scaled, (a.float() @ b.float() / 2 + bias).half())

    settled(products)
    launches.clear()
    monkeypatch.setattr(eager, "run", lambda *_: pytest.fail("decided again"))
    products()
    assert len(launches) == kernels


def shifted(x):
    return x.new_empty(x.numel() + 1)[1:].view_as(x).copy_(x)


LOOK_ALIKES = {
    "reshaped": lambda x, weight, bias: (x.view(2, 2, 16), weight, bias),
    "transposed": lambda x, weight, bias: (x.t().contiguous().t(), weight, bias),
    "shifted input": lambda x, weight, bias: (shifted(x), weight, bias),
    "shifted weight": lambda x, weight, bias: (x, shifted(weight), bias),
    "shifted bias": lambda x, weight, bias: (x, weight, shifted(bias)),
    "negated": lambda x, weight, bias: (x, torch._neg_view(weight), bias),
    "stepped bias": lambda x, weight, bias: (x, weight, whole(16)[::2]),
    "matrix bias": lambda x, weight, bias: (x, weight, whole(4, 8)),
}


@pytest.mark.parametrize("way", LOOK_ALIKES)
def test_tensors_with_the_same_key_get_their_own_decision(way, usual, launches, monkeypatch):
    arguments, decided, run = LOOK_ALIKES[way](*usual), [], eager.run
    monkeypatch.setattr(eager, "run", lambda *given: (decided.append(way), run(*given))[1])
    same(gemmpick.linear(*arguments), F.linear(*arguments))
    same(gemmpick.linear(*usual), F.linear(*usual))
    assert decided == [way]


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_a_nested_tensor_reaches_no_guard(usual):
    x, weight, bias = usual
    nested = torch.nested.nested_tensor([x[:1], x[1:]])
    same(torch.cat(gemmpick.linear(nested, weight, bias).unbind()), F.linear(*usual))
    with pytest.raises(RuntimeError):
        gemmpick.linear(x, weight, torch.nested.nested_tensor([bias]))


@pytest.mark.filterwarnings("ignore")
def test_what_watches_torch_sees_a_repeated_call(usual, launches):
    x, weight, bias = usual

    def layer(x):
        return gemmpick.linear(x, weight, bias)

    with FlopCounterMode(display=False) as counter:
        layer(x)
    assert counter.get_total_flops() == 2 * 4 * 8 * 16
    with forward_ad.dual_level():
        same(forward_ad.unpack_dual(layer(forward_ad.make_dual(x, x))).tangent, x @ weight.t())
    same(torch.vmap(layer)(x[None])[0], F.linear(*usual))
    same(torch.jit.trace(layer, x, check_trace=False)(-x), F.linear(-x, weight, bias))
    graph = make_fx(lambda *given: gemmpick.linear(*given), tracing_mode="symbolic")(*usual)
    same(graph(x[:3], weight, bias), F.linear(x[:3], weight, bias))
    assert not launches


def test_a_gradient_for_the_bias_is_not_lost(usual):
    x, weight, bias = usual
    with torch.no_grad():
        gemmpick.linear(x, weight, bias.requires_grad_())
    assert gemmpick.linear(x, weight, bias).requires_grad


def test_autocast_to_another_dtype(usual):
    for dtype in (torch.float16, torch.bfloat16):
        with torch.autocast(DEVICE, dtype):
            assert gemmpick.linear(*usual).dtype == dtype


def test_tf32_is_followed(launches):
    """R10"""
    x, weight = whole(4, 16, dtype=torch.float32), whole(8, 16, dtype=torch.float32)
    torch.backends.cuda.matmul.allow_tf32 = True
    try:
        settled(gemmpick.linear, x, weight, instance=SMALL_FP32)
    finally:
        torch.backends.cuda.matmul.allow_tf32 = False
    settled(gemmpick.linear, x, weight, instance=SMALL_FP32)
    assert [problem.variant.tf32 for _, problem in launches] == [True] * 3 + [False] * 3


def test_a_call_that_went_to_torch_takes_no_other_along(launches):
    x, weight = whole(80, 16), whole(8, 16)
    settled(gemmpick.linear, x, weight)
    settled(gemmpick.linear, whole(4, 32)[:, ::2], weight)
    assert not launches
    gemmpick.linear(x[:4], weight)
    gemmpick.linear(x.view(40, 32), weight.view(4, 32))
    gemmpick.linear(x, weight, instance=SMALL)
    assert names(launches) == [SMALL, LARGE, SMALL]


def test_a_pin_holds_beside_a_problem_that_goes_to_torch(launches):
    x, weight = whole(80, 16), whole(8, 16)
    gemmpick.configure(pins={Problem(80, 8, 16, layout="cc", dtype="float16"): LARGE})
    settled(gemmpick.linear, x, weight)
    gemmpick.linear(x.t().contiguous().t(), weight)
    assert names(launches) == [LARGE]
