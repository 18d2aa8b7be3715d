"""Gradients, autocast and torch.compile."""

from contextlib import nullcontext
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from functorch.compile import make_boxed_func, min_cut_rematerialization_partition
from torch import nn
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.testing import CompileCounterWithBackend, EagerAndRecordGraphs
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts
from torch.utils.flop_counter import FlopCounterMode

import gemmpick
from tests.conftest import HAS_GPU
from tests.products import DEVICE, FP8, exact, operands
from tests.runtime.picks import LARGE, SMALL, SMALL_FP8, SMALL_FP32, names, ran, same, whole

CASES = {
    "matrices": ("matmul", (4, 5), (5, 3)),
    "vectors": ("matmul", (5,), (5,)),
    "vector_by_batch": ("matmul", (5,), (2, 5, 3)),
    "batch_by_vector": ("matmul", (2, 4, 5), (5,)),
    "broadcast": ("matmul", (1, 4, 5), (2, 5, 3)),
    "empty": ("matmul", (0, 5), (5, 3)),
    "linear": ("linear", (2, 4, 5), (3, 5), (3,)),
    "linear_of_vector": ("linear", (5,), (3, 5)),
    "vector_weight": ("linear", (4, 5), (5,)),
    "matrix_bias": ("linear", (4, 5), (3, 5), (4, 3)),
}
TORCHS = {"matmul": torch.matmul, "linear": F.linear}


def gradients(function, inputs, **options):
    result = function(*inputs)
    return result, *torch.autograd.grad((result * result.detach().sign()).sum(), inputs, **options)


@pytest.mark.parametrize("case", CASES)
def test_gradients(case, launches):
    name, *shapes = CASES[case]
    inputs = [whole(*shape, grad=True) for shape in shapes]
    same(gradients(getattr(gemmpick, name), inputs), gradients(TORCHS[name], inputs))
    assert launches or case in ("empty", "matrix_bias")


@pytest.mark.parametrize("case", CASES)
def test_compiled_gradients(case, launches):
    name, *shapes = CASES[case]
    inputs = [whole(*shape, grad=True) for shape in shapes]
    torch._dynamo.reset()
    ours = torch.compile(getattr(gemmpick, name), backend="aot_eager", fullgraph=True)
    same(gradients(ours, inputs), gradients(TORCHS[name], inputs))


def test_backward_products_are_picked_even_where_the_forward_is_torchs(launches):
    x, weight = whole(70, 5, grad=True), whole(3, 5, grad=True)
    with torch.no_grad():
        gemmpick.linear(x, weight)
    gemmpick.linear(x.view(2, 35, 5), weight).relu_().sum().backward()
    assert [(name, problem[:3], problem.layout) for name, problem in launches] == [
        (SMALL, (3, 5, 70), "cr")
    ]
    assert weight.grad.is_contiguous()


def test_only_the_bias_needs_a_gradient(launches):
    x, weight, bias = whole(4, 5), whole(3, 5), whole(3, grad=True)
    result = gemmpick.linear(x, weight, bias)
    x.zero_()  # not saved, so free to change
    result.sum().backward()
    assert bias.grad.tolist() == [4, 4, 4] and len(launches) == 1


def test_second_derivatives(launches):
    inputs = whole(4, 5, grad=True), whole(3, 5, grad=True)

    def second(function):
        of_x = gradients(function, inputs, create_graph=True)[1]
        return torch.autograd.grad(of_x.square().sum(), inputs[1])

    same(second(gemmpick.linear), second(F.linear))


@pytest.mark.parametrize("compiled", [False, True])
def test_autocast(compiled, launches):
    x, bias = whole(4, 5, dtype=torch.float32, grad=True), whole(3, grad=True)
    inputs = x, torch.nn.Parameter(whole(3, 5, dtype=torch.float32)), bias

    def under_autocast(function):
        return torch.autocast(DEVICE, torch.float16)(function)

    ours = gemmpick.linear
    if compiled:
        ours = torch.compile(ours, fullgraph=True, backend="aot_eager")
    same(gradients(under_autocast(ours), inputs), gradients(under_autocast(F.linear), inputs))
    assert [problem.dtype for _, problem in launches] == ["float16"] * 3


def test_one_graph_whose_pick_follows_m(launches):
    layer = torch.nn.Linear(16, 8, device=DEVICE, dtype=torch.float16).requires_grad_(False)
    layer.weight.copy_(whole(8, 16))
    layer.bias.copy_(whole(8))
    gemmpick.patch(layer)
    counter = CompileCounterWithBackend("inductor" if HAS_GPU else "aot_eager")
    compiled = torch.compile(lambda x: layer(x), backend=counter, fullgraph=True, dynamic=True)
    for m in (70, 9, 30):
        x = whole(m, 16)
        same(compiled(x), exact(x, layer.weight.t(), layer.bias))
    assert counter.frame_count == 1 and names(launches) == [SMALL, LARGE]


def test_compiled_matmul_and_scaled_mm(launches):
    (a, b), scale = operands(16, 32, 32, dtype=FP8), torch.ones((), device=DEVICE)

    def both(a, b, c):
        scaled = gemmpick.scaled_mm(a, b, scale, scale, out_dtype=torch.float16)
        return gemmpick.matmul(scaled, c, instance=LARGE)

    c = torch.eye(32, device=DEVICE, dtype=torch.float16)
    result = torch.compile(both, backend="aot_eager", fullgraph=True, dynamic=True)(a, b, c)
    same(result, a.half() @ b.half())
    assert names(launches) == [SMALL_FP8, LARGE]


def dual_tangent(function, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(x, x))).tangent


DERIVATIVES = {
    "dual": dual_tangent,
    "jvp": lambda function, x: torch.func.jvp(function, (x,), (x,))[1],
    "grad": lambda function, x: torch.func.grad(lambda x: function(x).sum())(x),
}


@pytest.mark.parametrize("way", DERIVATIVES)
def test_compiled_transforms_keep_their_derivatives(way, launches):
    x, weight, derivative = whole(4, 5), whole(3, 5), DERIVATIVES[way]

    def ours(x):
        return derivative(lambda x: gemmpick.linear(x, weight), x)

    torch._dynamo.reset()
    compiled = torch.compile(ours, backend="aot_eager", fullgraph=True)
    same(compiled(x), derivative(lambda x: F.linear(x, weight), x))


def test_a_compiled_call_is_one_node(launches):
    """A private function in the graph would keep torch from caching it."""
    backend = EagerAndRecordGraphs()
    torch.compile(gemmpick.matmul, backend=backend, fullgraph=True)(whole(4, 5), whole(5, 3))
    calls = [node.target for node in backend.graphs[0].graph.nodes if node.op == "call_function"]
    assert calls == [torch.ops.gemmpick.matmul.default]


def test_opcheck(launches):
    ops, scale = torch.ops.gemmpick, torch.ones((), device=DEVICE)
    x, weight, bias = (whole(*shape, grad=True) for shape in ((2, 4, 5), (3, 5), (3,)))
    torch.library.opcheck(ops.linear, (x, weight, bias, None))
    torch.library.opcheck(ops.matmul, (x, whole(5, 3, grad=True), None))
    # opcheck's test of the schema compares the inputs, which torch cannot do in fp8.
    arguments = *operands(16, 16, 32, dtype=FP8), None, scale, scale, torch.float16, False, None
    checks = "test_faketensor", "test_aot_dispatch_dynamic"
    torch.library.opcheck(ops.scaled_mm, arguments, test_utils=checks)
    assert launches


def mlp(bias=True):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(16, 16, bias), nn.Tanh(), nn.Linear(16, 16, bias)).to(DEVICE)


@pytest.fixture(params=["patch", "enable"])
def switch(request, selected):
    """Puts a model on our kernels, in one way or the other."""
    return gemmpick.patch if request.param == "patch" else lambda model: gemmpick.enable()


@pytest.mark.parametrize("shape", [(8, 16), (2, 4, 16)])
@pytest.mark.parametrize("watched", ["forward", "backward"])
@pytest.mark.parametrize("watcher", ["record", "flops"])
def test_a_checkpoint_that_is_watched_in_one_pass_only(shape, watched, watcher, switch, tmp_path):
    model, x = mlp(), torch.randn(shape, device=DEVICE, requires_grad=True)

    def during(step):
        if step != watched:
            return nullcontext()
        is_record = watcher == "record"
        return gemmpick.record(tmp_path / "g.csv") if is_record else FlopCounterMode(display=False)

    model(x).square().sum().backward()
    expected, x.grad = x.grad, None
    switch(model)
    with during("forward"):
        y = checkpoint(model, x, use_reentrant=False)
    with during("backward"):
        y.square().sum().backward()
    torch.testing.assert_close(x.grad, expected, rtol=1e-4, atol=1e-5)
    assert ran()[SMALL_FP32] >= 6


def penalty(model, x):
    (slope,) = torch.autograd.grad(model(x).abs().sum(), x, create_graph=True)
    return torch.autograd.grad(slope.square().sum(), model[0].weight)


def sparse_gradient(model, x):
    chosen = torch.zeros(8, 1, dtype=torch.long, device=DEVICE)
    return torch.autograd.grad(model(x).gather(1, chosen, sparse_grad=True).sum(), x)


UNUSUAL_GRADIENTS = {
    "a zero tensor with no memory": lambda model, x: torch.autograd.grad(
        model(x).sgn().sum(), model[2].weight
    ),
    "a penalty through abs": penalty,
    "jacobian": lambda model, x: torch.autograd.functional.jacobian(model, x[0], vectorize=True),
    "hessian": lambda model, x: torch.autograd.functional.hessian(
        lambda x: model(x).square().sum(), x[0], vectorize=True
    ),
    "batched": lambda model, x: torch.autograd.grad(
        model(x), x, torch.ones(3, 8, 16, device=DEVICE), is_grads_batched=True
    ),
    "sparse": sparse_gradient,
}


@pytest.mark.parametrize("way", UNUSUAL_GRADIENTS)
def test_unusual_gradients_are_torchs(way, switch):
    model, x = mlp(bias=way != "sparse"), torch.randn(8, 16, device=DEVICE, requires_grad=True)
    expected = UNUSUAL_GRADIENTS[way](model, x)
    switch(model)
    torch.testing.assert_close(UNUSUAL_GRADIENTS[way](model, x), expected, rtol=1e-4, atol=1e-4)
    assert ran()[SMALL_FP32]


@pytest.mark.parametrize("compiled", [False, True])
def test_a_transposed_weights_gradient_has_its_strides(compiled, launches):
    def product(x, weight):
        return gemmpick.matmul(x, weight.t())

    product = torch.compile(product, backend="aot_eager") if compiled else product
    weight = whole(8, 16, grad=True)
    (found,) = torch.autograd.grad(product(whole(4, 16), weight).square().sum(), weight)
    assert found.stride() == (16, 1) and len(launches) == 2


def test_a_selective_checkpoint_recomputes_no_product_of_a_compiled_model(switch):
    model, products = mlp(bias=False), []

    def count(graph, _):
        products.append(sum("mm." in str(node.target) for node in graph.graph.nodes))
        return make_boxed_func(graph)

    policy = partial(create_selective_checkpoint_contexts, [torch.ops.aten.mm.default])
    backend = aot_autograd(fw_compiler=count, partition_fn=min_cut_rematerialization_partition)
    switch(model)
    torch._dynamo.reset()
    step = torch.compile(
        lambda x: checkpoint(model, x, use_reentrant=False, context_fn=policy),
        backend=backend,
        fullgraph=True,
    )
    step(torch.ones(8, 16, device=DEVICE, requires_grad=True)).square().sum().backward()
    assert products == [2, 4] and ran() == {SMALL_FP32: 6}


def test_only_a_patched_layers_backward_is_picked(selected):
    model, x = mlp(), torch.ones(8, 16, device=DEVICE, requires_grad=True)
    gemmpick.patch(model[2])
    model(x).square().sum().backward()
    assert ran() == {SMALL_FP32: 3}


def test_a_model_may_be_patched_after_it_is_compiled(selected):
    model, x = mlp().requires_grad_(False), torch.ones(8, 16, device=DEVICE)
    torch._dynamo.reset()
    step = torch.compile(model, backend="aot_eager")
    for change in (gemmpick.unpatch, gemmpick.patch) * 2:
        change(model)
        step(x)
        assert ran()[SMALL_FP32] == 2 * (change is gemmpick.patch)
