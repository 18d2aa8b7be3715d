"""`enable`, `disable` and `coverage`: every form of torch's products, on the hook."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import gemmpick
from gemmpick.core.problem import LAYOUTS, Problem
from gemmpick.core.quantities import quantities
from gemmpick.runtime import ranges, router
from tests.conftest import HAS_GPU
from tests.products import DEVICE, FP8, operands
from tests.runtime.picks import LARGE, SMALL, SMALL_FP8, ran, same, whole

pytestmark = pytest.mark.usefixtures("selected")
aten = torch.ops.aten


def off_and_on(function, *arguments):
    """torch's result, and ours, each on copies of the arguments."""

    def run():
        return function(*(x.clone() if x.is_contiguous() else x for x in arguments))

    expected = run()
    with gemmpick.enable():
        return run(), expected


def test_the_switch_reaches_every_thread_until_it_is_off():
    a, b = whole(4, 16), whole(16, 8)
    warnings.simplefilter("error", UserWarning)
    with ThreadPoolExecutor(1) as thread:
        with gemmpick.enable():
            with gemmpick.enable():
                a @ b
            result = thread.submit(torch.mm, a, b).result()
        same(result, a @ b)
        gemmpick.enable()
        with gemmpick.configure(enabled=False):
            a @ b
        gemmpick.disable()
        a @ b
    assert ran() == {SMALL: 2}


OURS = {
    "mm": lambda a, b, c, bias: torch.mm(a[0], b[0]),
    "mm.out": lambda a, b, c, bias: torch.mm(a[0], b[0], out=c[0]),
    "addmm": lambda a, b, c, bias: torch.addmm(bias, a[0], b[0]),
    "addmm of a row": lambda a, b, c, bias: torch.addmm(bias[None], a[0], b[0]),
    "addmm of an expanded row": lambda a, b, c, bias: torch.addmm(bias.expand(4, 8), a[0], b[0]),
    "addmm.out": lambda a, b, c, bias: torch.addmm(bias, a[0], b[0], out=c[0]),
    "addmm_ with beta 0": lambda a, b, c, bias: c[0].fill_(torch.nan).addmm_(a[0], b[0], beta=0),
    "bmm": lambda a, b, c, bias: torch.bmm(a, b),
    "bmm.out": lambda a, b, c, bias: torch.bmm(a, b, out=c),
    "bmm of a shared matrix": lambda a, b, c, bias: torch.bmm(a, b[0].expand_as(b)),
    "baddbmm": lambda a, b, c, bias: torch.baddbmm(bias, a, b),
    "baddbmm.out": lambda a, b, c, bias: torch.baddbmm(bias, a, b, out=c),
    "baddbmm_ with beta 0": lambda a, b, c, bias: c.baddbmm_(a, b, beta=0),
    "einsum": lambda a, b, c, bias: torch.einsum("xik,xkj->xij", a, b),
}
TORCHS = {
    "alpha or beta": lambda a, b, c, bias: torch.addmm(bias, a[0], b[0], alpha=2),
    "bias is not": lambda a, b, c, bias: c.baddbmm_(a, b),
    "one value for each column": lambda a, b, c, bias: torch.baddbmm(c[:, :1], a, b),
    "resized": lambda a, b, c, bias: torch.mm(a[0], b[0], out=c.new_empty(0)),
    "no contiguous side": lambda a, b, c, bias: torch.mm(a[0], b[0], out=c[0].view(8, 4).t()),
    "empty": lambda a, b, c, bias: torch.addmm(bias, a[0, :, :0], b[0, :0]),
    "float64": lambda a, b, c, bias: a.double() @ b.double(),
    "complex64": lambda a, b, c, bias: a.cfloat() @ b.cfloat(),
    "matrix-vector": lambda a, b, c, bias: torch.mv(b[0], bias),
    "activation": lambda a, b, c, bias: torch._addmm_activation(bias, a[0], b[0]),
}


@pytest.mark.parametrize("form", OURS | TORCHS)
def test_each_form_gives_torchs_values_and_strides(form):
    arguments = whole(2, 4, 16), whole(2, 16, 8), whole(2, 4, 8), whole(8)
    result, expected = off_and_on((OURS | TORCHS)[form], *arguments)
    same(result, expected)
    assert result.stride() == expected.stride()
    [row] = gemmpick.coverage()
    assert (str(row.instance), row.reason) == (SMALL, "picked") or (
        form in TORCHS and row.instance is None and form in row.reason
    )
    assert (row.instance is None) == (form in TORCHS)


@pytest.mark.parametrize("use_gelu", [False, True])
def test_an_activation_follows_a_required_kernel(use_gelu):
    gemmpick.configure(batch_invariant=True)
    given = (torch.randn(*shape, device=DEVICE) / 2 for shape in ((8,), (4, 16), (16, 8)))
    result, expected = off_and_on(lambda *x: torch._addmm_activation(*x, use_gelu=use_gelu), *given)
    torch.testing.assert_close(result, expected, atol=2e-5, rtol=0)
    [row] = gemmpick.coverage()
    assert row.instance and row.calls == 1


@pytest.mark.gpu
def test_the_forms_that_name_a_dtype():
    a, b = whole(4, 16), whole(16, 8)
    for dtype, instance in ((torch.float16, SMALL), (torch.float32, None)):
        same(*off_and_on(lambda a, b, dtype=dtype: torch.mm(a, b, dtype), a, b))
        assert ran() == {instance: 1}


@pytest.mark.parametrize("by_rows", [False, True])
@pytest.mark.parametrize("form", ["_scaled_mm", "out", "F.scaled_mm"])
def test_scaled_forms(form, by_rows):
    a, b = operands(16, 32, 64, dtype=FP8)
    shapes = [(16, 1), (1, 32)] if by_rows else [(), ()]
    of_a, of_b = (2.0 ** torch.randint(-2, 2, shape, device=DEVICE) for shape in shapes)
    recipe = F.ScalingType.RowWise if by_rows else F.ScalingType.TensorWise
    out = whole(16, 32, dtype=torch.bfloat16) if form == "out" else None
    with gemmpick.enable():
        if form == "F.scaled_mm":
            result = F.scaled_mm(a, b, of_a, recipe, of_b, recipe, output_dtype=torch.bfloat16)
        else:
            result = torch._scaled_mm(a, b, of_a, of_b, out_dtype=torch.bfloat16, out=out)
    same(result, (a.float() @ b.float() * of_a * of_b).bfloat16())
    assert ran() == {SMALL_FP8: 1}


def test_an_output_that_overlaps_an_input_is_left_to_torch():
    x = whole(2, 16, 16)
    with gemmpick.enable():
        torch.mm(x[0], x[0], out=x[1])
        assert ran() == {SMALL: 1}
        torch.addmm(x[1, 0], x[0], x[0], out=x[1]) if HAS_GPU else torch.mm(x[0], x[1], out=x[1])
    assert [row.reason for row in gemmpick.coverage()] == ["the output overlaps an input"]


def test_the_fast_path_of_a_transformer_layer_is_reached():
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True, device=DEVICE).eval()
    with torch.no_grad():
        torch.testing.assert_close(*off_and_on(layer, torch.randn(2, 4, 16, device=DEVICE)))
    shapes = {row.problem[1:3] for row in gemmpick.coverage()}
    assert {(48, 16), (16, 16), (32, 16), (16, 32)} <= shapes


def test_a_seen_call_and_a_range_that_torch_runs_need_no_python(monkeypatch):
    weight, decided, real = whole(8, 16), [], router.decide
    monkeypatch.setattr(router, "decide", lambda *x: (decided.append(x[0].problem.m), real(*x))[1])
    with gemmpick.enable():
        for m in (4, 4, 73, 80, 75, 81, 33, 34, 33):
            F.linear(whole(m, 16), weight)
    assert decided == [4, 73, 81, 33, 34] and ran() == {SMALL: 2, None: 4, LARGE: 3}


def test_outer_products_of_any_size_are_decided_once(monkeypatch):
    """As of a rotary embedding, whose N is the length of each new prompt."""
    decided, real = [], router.decide
    monkeypatch.setattr(router, "decide", lambda *x: (decided.append(x), real(*x))[1])
    with gemmpick.enable():
        for n in (7, 101, 1235):
            whole(1, 8, 1) @ whole(1, 1, n)
    assert len(decided) == 1 and ran() == {None: 3}


LOOK_ALIKES = {
    "transposed": lambda x, weight, bias: (x.t().contiguous().t(), weight, bias),
    "shifted": lambda x, weight, bias: (whole(x.numel() + 1)[1:].view_as(x), weight, bias),
    "with no bias": lambda x, weight, bias: (x, weight, None),
    "in float32": lambda x, weight, bias: (x.float(), weight.float(), bias.float()),
}


@pytest.mark.parametrize("way", LOOK_ALIKES)
def test_a_call_that_goes_to_torch_takes_no_other_along(way):
    usual = whole(4, 16), whole(8, 16), whole(8)
    gemmpick.configure(pins={Problem(4, 8, 16, dtype="float16", bias=True): "torch"})
    with gemmpick.enable():
        for arguments in (usual, usual, LOOK_ALIKES[way](*usual), usual):
            F.linear(*arguments)
        gemmpick.linear(*usual, instance=LARGE)
    calls = ran()
    assert (calls[None], calls[LARGE], calls.total()) == (3, 1, 5)


def test_after_warm_up_a_new_m_needs_no_python(monkeypatch):
    layer = nn.Linear(16, 8, device=DEVICE, dtype=torch.float16)
    gemmpick.warm_up(layer)
    monkeypatch.setattr(router, "decide", lambda *_: pytest.fail("decided again"))
    with gemmpick.enable():
        for m in (3, 37, 5001):
            layer(whole(m, 16))
    assert ran() == {SMALL: 1, LARGE: 1, None: 1}


sizes = st.integers(1, 300) | st.integers(1, 2**20)


@given(
    sizes,
    sizes,
    sizes.filter(lambda k: k > 1),
    st.sampled_from([1, 2, 100]),
    st.sampled_from(LAYOUTS),
)
def test_a_range_keeps_the_alignment_and_nearly_the_sizes(m, n, k, batch, layout):
    problem = Problem(m, n, k, batch, layout)
    typical = ranges.representative(problem)
    assert ranges.representative(typical) == typical
    assert quantities(typical)[5:] == quantities(problem)[5:]
    for size, end in zip(problem[:4], typical[:4], strict=True):
        assert size <= end <= max(size + 7, size * 17 / 16)


def test_coverage_says_what_ran_and_why():
    with gemmpick.enable():
        for m in (4, 4, 80):
            F.linear(whole(m, 16), whole(8, 16))
        gemmpick.configure()  # forgets decisions, and no count
        F.linear(whole(4, 16), whole(8, 16))
    big, small = rows = gemmpick.coverage()
    assert big == (Problem(80, 8, 16, dtype="float16"), 1, None, "picked")
    assert (small.problem.m, small.calls, small.instance.name) == (4, 3, SMALL)
    assert str(rows).splitlines() == [
        "problem             calls  ran on                reason",
        "80x8x16 rc float16      1  torch                 picked",
        f"4x8x16 rc float16       3  {SMALL}  picked",
        "3 of 4 calls ran on gemmpick's kernels",
    ]
    assert gemmpick.coverage(reset=True) == rows and not gemmpick.coverage()


def test_a_decision_is_not_traced_by_torch_compile():
    graphs = []

    @torch.compile(backend=lambda graph, _: graphs.append(graph) or graph)
    def step(a, b):
        return torch.compiler.disable(torch.mm, recursive=False)(a, b) + 1

    with gemmpick.enable():
        step(whole(4, 16), whole(16, 8))
    assert len(graphs) == 1 and ran() == {SMALL: 1}
