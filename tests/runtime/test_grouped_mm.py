"""`grouped_mm`, and `torch._grouped_mm` under the switch."""

import logging
from contextlib import nullcontext
from functools import partial

import pytest
import torch

import gemmpick
from gemmpick.runtime import router
from tests.conftest import HAS_GPU
from tests.products import DEVICE, matrix
from tests.runtime.picks import ran, same, select, whole

GENERAL = "grouped_mm_tiled_64x128x64_s3_w4"
OF_GRADIENT = "grouped_gradient_tiled_64x128x32_s3_w4"
DTYPE = torch.bfloat16 if HAS_GPU else torch.float16  # the interpreter has no bfloat16


@pytest.fixture
def picked():
    select("grouped_mm", GENERAL)


def grouped(sizes=(5, 0, 18, 1), n=24, k=40, order="c", pad=0, tail=0):
    a = matrix(sum(sizes) + tail, k, dtype=DTYPE, pad=pad)
    b = matrix(k, n, order, DTYPE, (len(sizes),), pad)
    return a, b, torch.tensor(sizes, device=DEVICE).cumsum(0).int()


def by_groups(a, b, offs):
    runs = a.float().tensor_split(offs.tolist())
    return torch.cat([run @ weight for run, weight in zip(runs, b.float(), strict=False)]).to(
        a.dtype
    )


def with_gradients(function, a, b, offs):
    a, b = a.detach().requires_grad_(), b.detach().requires_grad_()
    result = function(a, b, offs)
    weights = torch.arange(result.numel(), device=DEVICE).view_as(result) % 3 - 1
    return result, *torch.autograd.grad(result, (a, b), weights.to(DTYPE))


@pytest.mark.parametrize("pad", [0, 8])
@pytest.mark.parametrize("order", "cr")
@pytest.mark.parametrize("sizes", [(5, 0, 18, 1), (1,)])
def test_the_function_picks(sizes, order, pad, picked):
    given = grouped(sizes, order=order, pad=pad)
    same(gemmpick.grouped_mm(*given), by_groups(*given))
    [row] = gemmpick.coverage()
    named = row.problem.as_dict()
    assert [named[x] for x in ("rows", "groups", "n", "k")] == [sum(sizes), len(sizes), 24, 40]
    assert (named["layout"], row.instance.name) == (f"r{order}", GENERAL)


@pytest.mark.parametrize("order", "cr")
@pytest.mark.parametrize("way", ["function", "switch"])
def test_gradients_are_torchs(way, order, picked):
    given = grouped(order=order)
    torchs = with_gradients(torch._grouped_mm, *given)
    if way == "switch":
        gemmpick.enable()
    results = with_gradients(torch._grouped_mm if way == "switch" else gemmpick.grouped_mm, *given)
    gemmpick.disable()
    assert ran()[GENERAL] == 2
    same(results, with_gradients(by_groups, *given))
    assert [x.stride() for x in results] == [x.stride() for x in torchs]


@pytest.mark.parametrize("sizes", [(16, 0, 32, 0), (0, 0, 0, 0)])
def test_a_group_with_no_rows_has_a_gradient_of_zero(sizes, picked):
    a, b, offs = grouped(sizes, 64, 64)
    a, b = torch.ones_like(a, requires_grad=True), torch.ones_like(b, requires_grad=True)
    torch.full_like(b, torch.nan)  # freed at once, for the gradient to take its place
    result = gemmpick.grouped_mm(a, b, offs)
    result.sum().backward()
    assert result.shape == a.grad.shape == (sum(sizes), 64)
    same(b.grad, b.new_tensor(sizes)[:, None, None].expand_as(b))


WAYS = {
    "ours": lambda: partial(gemmpick.grouped_mm, instance=GENERAL),
    "torch's": lambda: gemmpick.grouped_mm,
    "compiled": lambda: torch.compile(gemmpick.grouped_mm, backend="aot_eager", fullgraph=True),
    "a subclass": lambda: lambda a, *rest: gemmpick.grouped_mm(a.as_subclass(Subclass), *rest),
}


class Subclass(torch.Tensor):
    pass


@pytest.fixture
def unwritten_memory_is_nan():
    torch.use_deterministic_algorithms(True, warn_only=True)  # which fills every new tensor
    yield
    torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("is_enabled", [True, False])
@pytest.mark.parametrize("way", WAYS)
def test_rows_after_the_last_offset_are_zeros(way, is_enabled, unwritten_memory_is_nan):
    gemmpick.configure(enabled=is_enabled)
    function, (a, b, offs) = WAYS[way](), grouped((16, 24), 32, 64, tail=24)
    a[40:] = torch.nan
    result, of_a, of_b = (x.as_subclass(torch.Tensor) for x in with_gradients(function, a, b, offs))
    same((result[:40], of_a[:40], of_b), with_gradients(by_groups, a[:40], b, offs))
    assert not result[40:].any() and not of_a[40:].any() and not function(a, b, offs)[40:].any()
    assert (GENERAL in ran()) == (way == "ours" and is_enabled)


def test_the_ranking_is_logged(picked, caplog):
    caplog.set_level(logging.DEBUG, "gemmpick")
    gemmpick.grouped_mm(*grouped())
    assert f"the selector ranks {GENERAL}, torch" in caplog.messages[-1]


def test_torch_gets_no_offset_that_leads_outside_the_matrices():
    a, b, offs = grouped()
    wrong, bounded = offs.new_tensor([-3, 10, 4, 2**31 - 1]), offs.new_tensor([0, 10, 10, 24])
    same(with_gradients(gemmpick.grouped_mm, a, b, wrong), with_gradients(by_groups, a, b, bounded))
    assert ran() == {None: 3}


@pytest.mark.parametrize("order", "cr")
@pytest.mark.parametrize("way", ["function", "switch", "compiled"])
@pytest.mark.parametrize("sizes", [(5, 0, 18, 1), (1,)])
def test_the_weight_gradient_runs_on_its_own_pick(sizes, way, order, unwritten_memory_is_nan):
    select("grouped_gradient", OF_GRADIENT)
    given = grouped(sizes, order=order, pad=8)
    function = {"function": gemmpick.grouped_mm, "compiled": WAYS["compiled"]()}.get(way)
    with nullcontext() if function else gemmpick.enable():
        results = with_gradients(function or torch._grouped_mm, *given)
    assert ran() == {None: 2, OF_GRADIENT: 1}
    same(results, with_gradients(by_groups, *given))


@pytest.mark.gpu
@pytest.mark.shipped
def test_the_shipped_selector_runs_the_weight_gradient(unwritten_memory_is_nan):
    a, b = whole(2000, 1024, dtype=DTYPE), whole(8, 1024, 2048, dtype=DTYPE)
    offs = torch.tensor([200, 200, 450, 451, 900, 1300, 1700, 2000], device=DEVICE).int()
    with gemmpick.enable():
        results = with_gradients(torch._grouped_mm, a, b, offs)
    [row] = (x for x in gemmpick.coverage() if x.problem.operation == "grouped_gradient")
    assert row.instance and not results[-1][1].any()
    same(results, with_gradients(by_groups, a, b, offs))


@pytest.mark.filterwarnings("ignore:.*not batch-invariant")
@pytest.mark.parametrize("settings", [{}, {"batch_invariant": True}, {"time_picks": True}])
def test_with_no_selector_torch_runs_the_weight_gradient(settings):
    gemmpick.configure(**settings)
    with_gradients(gemmpick.grouped_mm, *grouped())
    [row] = (x for x in gemmpick.coverage() if x.problem.operation == "grouped_gradient")
    assert row.instance is None and "no selector of grouped_gradient" in row.reason


def test_second_derivatives():
    def of_penalty(function, a, b, offs):
        a, b = a.float().requires_grad_(), b.float().requires_grad_()
        first = torch.autograd.grad(function(a, b, offs).sum(), (a, b), create_graph=True)
        return torch.autograd.grad(sum(x.square().sum() for x in first), (a, b))

    given = grouped((2, 0, 3), 8, 8)
    same(of_penalty(gemmpick.grouped_mm, *given), of_penalty(by_groups, *given))


def test_compiled_with_gradients(picked):
    step = torch.compile(gemmpick.grouped_mm, backend="aot_eager", fullgraph=True)
    given = grouped()
    results = with_gradients(step, *given)
    assert ran()[GENERAL] == 2
    same(results, with_gradients(by_groups, *given))


def test_with_no_selector_torch_runs_and_a_range_is_decided_once(monkeypatch):
    decided, real = [], router.decide
    monkeypatch.setattr(router, "decide", lambda *x: (decided.append(x), real(*x))[1])
    for rows in (73, 75, 75, 80):
        given = grouped((3, rows - 3))
        with gemmpick.enable():
            result = torch._grouped_mm(*given)
        same(result, by_groups(*given))
    assert len(decided) == 1 and "no selector of grouped_mm" in gemmpick.coverage()[0].reason
    same(gemmpick.grouped_mm(*given, instance=GENERAL), result)
    assert ran() == {None: 4, GENERAL: 1}


LEFT_TO_TORCH = {
    "dtype must be": lambda a, b, offs: (a.float(), b.float(), offs),
    "layout must be": lambda a, b, offs: (a.t().contiguous().t(), b, offs),
    "share one matrix": lambda a, b, offs: (a, b[:1].expand_as(b), offs),
    "multiples of 8": lambda a, b, offs: (a, b[..., :20], offs),
    "divide K": lambda a, b, offs: (a.t().contiguous(), a, offs),
}


@pytest.mark.parametrize("reason", LEFT_TO_TORCH)
def test_other_forms_stay_with_torch(reason, picked):
    given = LEFT_TO_TORCH[reason](*grouped((8, 16)))
    torchs = torch._grouped_mm(*given)
    with gemmpick.enable():
        same(torch._grouped_mm(*given), torchs)
    [row] = gemmpick.coverage()
    assert row.instance is None and reason in row.reason


@pytest.mark.parametrize(
    ("name", "wrong"),
    [
        ("a", lambda x: x[None]),
        ("a", lambda x: x.int()),
        ("b", lambda x: x[0]),
        ("b", lambda x: x.mT),
        ("b", lambda x: x.float()),
        ("offs", lambda x: x.long()),
        ("offs", lambda x: x[1:]),
        ("offs", lambda x: x.to("meta")),
        ("offs", lambda x: x.tolist()),
    ],
)
def test_a_wrong_argument_is_named(name, wrong):
    given = dict(zip(("a", "b", "offs"), grouped(), strict=True))
    with pytest.raises((ValueError, TypeError), match=f"^{name} (must|is on)"):
        gemmpick.grouped_mm(**given | {name: wrong(given[name])})


@pytest.mark.gpu
def test_a_graph_follows_its_offsets(picked):
    a, b, offs = grouped()
    gemmpick.grouped_mm(a, b, offs)  # which checks the family, where that is needed
    ran()
    with gemmpick.enable(), torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = torch._grouped_mm(a, b, offs)
    offs[:2] = 2
    graph.replay()
    assert ran() == {GENERAL: 1}
    same(result, by_groups(a, b, offs))


@pytest.mark.gpu
def test_zeroing_after_torchs_kernel_does_not_wait_for_the_card():
    a, b, offs = grouped((16, 24), 32, 64, tail=24)
    gemmpick.grouped_mm(a, b, offs, instance="torch")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = gemmpick.grouped_mm(a, b, offs, instance="torch")
    result.fill_(torch.nan)
    offs[1] = 32
    graph.replay()
    same(result[:32], by_groups(a, b, offs))
    assert not result[32:].any()
