"""Whatever torch answers, a result or an error, gemmpick answers too."""

import math
import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.flop_counter import FlopCounterMode

import gemmpick
from gemmpick.core.instance import VENDOR_FAMILY, Instance
from gemmpick.core.problem import Problem
from gemmpick.selector import Selector
from gemmpick.selector.file import Tree
from tests.conftest import ROOT
from tests.products import DEVICE, FP8, exact, operands
from tests.runtime.picks import SMALL, SMALL_FP8, names, same, whole

SHAPES = [
    ((5,), (5,)), ((5,), (5, 3)), ((4, 5), (5,)), ((2, 4, 5), (5,)), ((5,), (2, 5, 3)),
    ((2, 3, 4, 5), (5, 3)), ((4, 5), (2, 5, 3)), ((2, 1, 4, 5), (1, 5, 3)), ((1, 2), (2, 1)),
    ((2, 1, 4, 5), (1, 3, 5, 3)),
]  # fmt: skip


@pytest.mark.parametrize(("left", "right"), SHAPES)
def test_vectors_and_broadcasting_run_on_a_kernel(left, right, launches):
    a, b = whole(*left), whole(*right)
    result = gemmpick.matmul(a, b)
    same(result, a @ b)
    assert result.is_contiguous() and len(launches) == 1


def test_what_no_kernel_can_run_goes_to_torch(launches):
    for a, b in (
        (whole(1, 1), whole(1, 1)),
        (whole(8, 10)[::2, ::2], whole(5, 3)),
        (whole(4, 5).double(), whole(5, 3).double()),
        (whole(4, 5).cfloat().conj(), whole(5, 3).cfloat()),
        (whole(4, 5).float().to_sparse(), whole(5, 3).float()),
    ):
        same(gemmpick.matmul(a, b), a @ b)
    assert gemmpick.matmul(whole(4, 5).to("meta"), whole(5, 3).to("meta")).shape == (4, 3)
    assert not launches


@st.composite
def views(draw, shape):
    """Any view of this shape: permuted, padded, stepped, shifted or expanded. NaN lies between."""
    strides, span = [0] * len(shape), draw(st.sampled_from([1, 1, 1, 1, 2]))
    usual = list(range(len(shape)))
    for axis in reversed(draw(st.just(usual) | st.permutations(usual))):
        if draw(st.sampled_from([True] * 9 + [False])):
            strides[axis] = span
            span = span * shape[axis] + draw(st.sampled_from([0, 0, 1, 8]))
    offset = draw(st.sampled_from([0, 0, 1, 8]))
    memory = torch.full((offset + span,), math.nan, dtype=torch.float16, device=DEVICE)
    stored = [size if stride else 1 for size, stride in zip(shape, strides, strict=True)]
    memory.as_strided(stored, strides, offset).copy_(whole(*stored))
    return memory.as_strided(shape, strides, offset)


@st.composite
def products(draw):
    m, n, k = (draw(st.sampled_from([1, 2, 7, 8, 16])) for _ in range(3))
    batch = draw(st.lists(st.integers(1, 2), max_size=2))

    def operand(*sides):
        own = [draw(st.sampled_from([size, 1])) for size in batch]
        shape = *own[draw(st.integers(0, len(own))) :], *sides
        return draw(views(draw(st.sampled_from([shape] * 5 + [(k,)]))))

    a, b = operand(m, k), operand(k, n)
    return a, b, draw(st.none() | views((a.float() @ b.float()).shape))


@given(products())
def test_a_kernel_is_right_on_every_view_that_it_accepts(product):
    a, b, out = product
    try:
        same(gemmpick.matmul(a, b, out=out, instance=SMALL), exact(a, b))
    except ValueError as refusal:
        assert "cannot run these tensors" in str(refusal)
        assert not all(x is None or x.is_contiguous() for x in product)
        return
    if out is not None:
        memory = out.as_strided((out.untyped_storage().nbytes() // 2,), (1,), 0)
        assert memory.isfinite().sum() == out.numel()


@pytest.mark.parametrize(("m", "n", "k"), [(0, 40, 30), (5, 0, 7), (5, 7, 0)])
def test_empty_operands(m, n, k, launches):
    x, weight, bias = whole(m, k), whole(n, k), whole(n)
    same(gemmpick.matmul(x, weight.t()), x @ weight.t())
    same(gemmpick.linear(x, weight, bias), F.linear(x, weight, bias))
    assert names(launches) == []


def test_unusual_arguments_of_linear(launches):
    x, weight = whole(4, 5), whole(3, 5)
    for bias in (whole(1), whole(), whole(4, 3), whole(6)[::2], whole(1).expand(3), whole(3)):
        same(gemmpick.linear(x, weight, bias), F.linear(x, weight, bias))
    assert len(launches) == 1
    same(gemmpick.linear(x, torch._neg_view(weight)), F.linear(x, -weight))
    same(gemmpick.linear(x, weight[0]), F.linear(x, weight[0]))
    same(gemmpick.linear(x[0], weight), F.linear(x[0], weight))


def test_errors_are_torchs(launches):
    a, b = whole(4, 5), whole(5, 3)
    gemmpick.matmul(a, b)
    for ours, torchs, arguments in (
        *(
            (gemmpick.matmul, torch.matmul, (a, other))
            for other in (a, b.float(), whole(), 2, None)
        ),
        (gemmpick.matmul, torch.matmul, (whole(2, 4, 5), whole(3, 5, 3))),
        (gemmpick.linear, F.linear, (a, whole(2, 3, 5))),
        (gemmpick.linear, F.linear, (a, b.t(), whole(7))),
        (gemmpick.linear, F.linear, (a, b.t(), whole(3).float())),
        (gemmpick.linear, F.linear, (a, b.t(), 1.0)),
    ):
        with pytest.raises((RuntimeError, TypeError)) as expected:
            torchs(*arguments)
        with pytest.raises(expected.type) as raised:
            ours(*arguments)
        assert str(raised.value)[:30] == str(expected.value)[:30]
    with pytest.raises(ValueError, match="unknown instance 'nope'"):
        gemmpick.matmul(a, b, instance="nope")


def test_out(launches):
    a, b, out = whole(4, 5), whole(5, 3), whole(4, 3)
    version = out._version
    assert gemmpick.matmul(a, b, out=out) is out and out._version > version and launches
    for other in (out, whole(0), whole(3, 4).t()):
        same(gemmpick.matmul(a, b, out=other), a @ b)
    with pytest.raises(RuntimeError, match="dtype"):
        gemmpick.matmul(a, b, out=out.float())
    with pytest.raises(RuntimeError, match="automatic differentiation"):
        gemmpick.matmul(a.requires_grad_(), b, out=out)


def test_no_route_is_reused_across_forms(launches):
    for dtype in (torch.float16, torch.float32):
        for layout, pad in (("rc", 0), ("rr", 0), ("rc", 3)):
            a, b = operands(8, 8, 8, layout, dtype, pad=pad)
            for bias in (None, whole(8, dtype=dtype)):
                same(gemmpick.linear(a, b.t(), bias), exact(a, b, bias))
    assert len({problem for _, problem in launches}) == 12


def test_scaled_mm(launches):
    a, b = operands(16, 32, 32, dtype=FP8)
    scale, out = torch.full((), 2.0, device=DEVICE), whole(16, 32)
    assert gemmpick.scaled_mm(a, b, scale, scale, out_dtype=out.dtype, out=out) is out
    same(out, (4 * a.float() @ b.float()).half())
    same(gemmpick.scaled_mm(a, b, scale, scale, out_dtype=out.dtype, instance="torch"), out)
    assert names(launches) == [SMALL_FP8]
    with pytest.raises((RuntimeError, ValueError), match=r"(?i)scal"):
        gemmpick.scaled_mm(a, b, scale.expand(3), scale)
    with pytest.raises((RuntimeError, ValueError), match=r"(?i)float8"):
        gemmpick.scaled_mm(a.half(), b.half(), scale, scale, out_dtype=None)


@pytest.mark.parametrize("rows", [(), (4,), (2, 4)])
def test_a_selector_with_another_name_for_torchs_call(rows, selector_file):
    cublas = Instance("cublas", VENDOR_FAMILY)
    only = {"instances": (cublas,), "tree": Tree(), "rankings": ((0,),), "fallback": (0,)}
    pins = {Problem(math.prod(rows), 8, 8, dtype="float16", bias=True): cublas}
    gemmpick.configure(selector=Selector(selector_file._replace(**only)), pins=pins)
    x, weight, bias = whole(*rows, 8), whole(8, 8), whole(8)
    same(gemmpick.linear(x, weight, bias), F.linear(x, weight, bias))
    batches = whole(3, 8, 8).mT
    same(gemmpick.matmul(x[..., None, None, :], batches), x[..., None, None, :] @ batches)


@pytest.mark.parametrize(("override", "expected"), [("0", "False"), ("", "True")])
def test_nvidias_variable_forbids_tf32(override, expected):
    program = (
        "import torch, gemmpick; torch.set_float32_matmul_precision('high');"
        f"x = torch.ones(4, 4, device={DEVICE!r}); gemmpick.matmul(x, x, instance='torch');"
        "print(gemmpick.coverage()[0].problem.variant.tf32)"
    )
    environment = os.environ | {"NVIDIA_TF32_OVERRIDE": override}
    said = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, env=environment)
    assert said.decode().strip() == expected


def test_modes_transforms_and_subclasses_see_torchs_ops(launches):
    class Marked(torch.Tensor):
        pass

    a, b = whole(4, 5), whole(5, 3)
    gemmpick.matmul(a, b)
    with FlopCounterMode(display=False) as counter:
        gemmpick.matmul(a, b)
    assert counter.get_total_flops() == 2 * 4 * 5 * 3
    same(torch.vmap(gemmpick.matmul, (0, None))(a.expand(2, 4, 5), b)[1], a @ b)
    same(torch.func.jvp(lambda x: gemmpick.matmul(x, b), (a,), (a,))[1], a @ b)
    assert type(gemmpick.matmul(a.as_subclass(Marked), b)) is Marked
    assert len(launches) >= 5


@pytest.mark.filterwarnings("ignore")
def test_tracers_record_torchs_ops(launches):
    x, weight, bias = usual = whole(4, 16), whole(8, 16), whole(8)
    traced = torch.jit.trace(lambda x: gemmpick.linear(x, weight, bias), x, check_trace=False)
    same(traced(-x), F.linear(-x, weight, bias))
    graph = make_fx(lambda *given: gemmpick.linear(*given), tracing_mode="symbolic")(*usual)
    same(graph(x[:3], weight, bias), F.linear(x[:3], weight, bias))
    nested = torch.nested.nested_tensor([x[:1], x[1:]])
    same(torch.cat(gemmpick.linear(nested, weight, bias).unbind()), F.linear(*usual))


def test_flop_counters_and_the_profiler_see_a_kernel_of_ours(launches):
    x, weight = whole(8, 16), whole(16, 16)
    with FlopCounterMode(display=False) as counter:
        gemmpick.linear(x, weight, instance=SMALL)
    with torch.profiler.profile(with_flops=True) as profiler:
        gemmpick.linear(x, weight)
    [product] = [each for each in profiler.events() if each.name == "aten::mm"]
    assert counter.get_total_flops() == product.flops == 4096 and len(launches) == 2


def test_torchs_checks_on_a_written_tensor_hold(launches):
    a, b = whole(4, 16), whole(16, 4)
    with torch.inference_mode():
        out = whole(4, 4)
    with pytest.raises(RuntimeError, match="inference tensor"):
        gemmpick.matmul(a, b, out=out)
    saved = whole(4, 4)
    loss = (whole(4, 4, grad=True) * saved).sum()
    gemmpick.matmul(a, b, out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_tf32_is_followed(launches):
    x, weight = whole(4, 16, dtype=torch.float32), whole(8, 16, dtype=torch.float32)
    torch.backends.cuda.matmul.allow_tf32 = True
    try:
        gemmpick.linear(x, weight)
        with gemmpick.enable():
            F.linear(x, weight)
    finally:
        torch.backends.cuda.matmul.allow_tf32 = False
    gemmpick.linear(x, weight)
    assert [problem.variant.tf32 for _, problem in launches] == [True, True, False]


@pytest.mark.parametrize("name", ["matmul", "mm", "bmm", "nn.functional.linear"])
def test_opinfo_samples(name, launches):
    pytest.importorskip("expecttest")
    from torch.testing._internal.common_methods_invocations import op_db

    info = next(op for op in op_db if op.name == name and not op.variant_test_name)
    ours = gemmpick.linear if "linear" in name else gemmpick.matmul
    for sample in info.sample_inputs(DEVICE, torch.float32):
        for each in (sample, sample.noncontiguous()):
            expected = info.op(each.input, *each.args)
            torch.testing.assert_close(ours(each.input, *each.args), expected, atol=1e-3, rtol=1e-5)
    assert launches
