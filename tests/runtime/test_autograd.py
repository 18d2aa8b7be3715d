"""Gradients, autocast and torch.compile."""

import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.testing import CompileCounterWithBackend, EagerAndRecordGraphs
from torch.autograd import forward_ad

import gemmpick
from tests.conftest import HAS_GPU
from tests.products import DEVICE, FP8, operands
from tests.runtime.picks import LARGE, SMALL, SMALL_FP8, names, same, whole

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
    assert launches or case == "empty"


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
    """R24"""
    layer = torch.nn.Linear(16, 8, device=DEVICE, dtype=torch.float16).requires_grad_(False)
    layer.weight.copy_(whole(8, 16))
    layer.bias.copy_(whole(8))
    gemmpick.patch(layer)
    counter = CompileCounterWithBackend("inductor" if HAS_GPU else "aot_eager")
    compiled = torch.compile(lambda x: layer(x), backend=counter, fullgraph=True, dynamic=True)
    for m in (70, 9, 30):
        x = whole(m, 16)
        same(compiled(x), F.linear(x, layer.weight, layer.bias))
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
