"""`torch.baddbmm` with a whole addend and a short K, under the switch."""

import pytest
import torch

import gemmpick
from gemmpick.core.instance import VENDOR
from gemmpick.kernels.low_rank_update.operation import MOST_RANK, OPERATION
from gemmpick.kernels.low_rank_update.space import SPACE
from gemmpick.workloads import read_workload
from tests.kernels.grouped.samples import GPU
from tests.products import DEVICE, matrix
from tests.runtime.picks import ran, same, select, whole

TILED = "low_rank_update_tiled_64x128x16_s1_w4"


@pytest.fixture(autouse=True)
def picked(request):
    if not request.node.get_closest_marker("shipped"):
        select("low_rank_update", TILED)
    gemmpick.enable()


def given(m=70, n=136, k=24, batch=3, layout="rr", pad=0):
    a, b = matrix(m, k, layout[0], batch=[batch], pad=pad), matrix(k, n, layout[1], batch=[batch])
    return whole(batch, m, n), a, b


def exact(addend, a, b, alpha=1, beta=1):
    products = (a.double()[..., None] * b.double()[:, None]).sum(2)
    return (beta * addend.double() + alpha * products).to(addend.dtype)


@pytest.mark.parametrize("layout", ["rr", "rc", "cr", "cc"])
@pytest.mark.parametrize(("k", "pad"), [(1, 0), (4, 3), (24, 8), (MOST_RANK, 0)])
def test_ragged_sizes_in_any_layout(layout, k, pad):
    operands = given(k=k, layout=layout, pad=pad)
    before = operands[0].clone()
    same(torch.baddbmm(*operands, alpha=0.5), exact(*operands, 0.5))
    same(operands[0], before)
    assert ran() == {TILED: 1}


@pytest.mark.parametrize("instance", SPACE.instances()[1:], ids=str)
def test_each_instance_writes_all_of_ragged_matrices(instance):
    select("low_rank_update", instance.name)
    operands = given(m=130, n=264, k=72, batch=2)
    out = torch.full_like(operands[0], torch.nan)
    assert torch.baddbmm(*operands, out=out) is out
    same(out, exact(*operands))
    assert ran() == {instance.name: 1}


def test_each_call_gets_its_own_alpha():
    operands = given()
    for alpha in (1, 2, -0.25, 2.0, 1):
        same(torch.baddbmm(*operands, alpha=alpha), exact(*operands, alpha))
    assert ran() == {TILED: 5}


def test_factors_with_any_strides():
    """peft keeps the experts as the last side of one factor."""
    addend, a, b = given()
    by_experts = [each.permute(1, 2, 0).contiguous().permute(2, 0, 1) for each in (a, b)]
    shared = a[:1].expand_as(a)
    for factors in ((by_experts[0], b), (a, by_experts[1]), by_experts, (shared, b)):
        same(torch.baddbmm(addend, *factors), exact(addend, *factors))
    assert ran() == {TILED: 4}


@pytest.mark.parametrize("compiles", [False, True])
def test_the_gradients_are_torchs(compiles):
    def gradients(function):
        return torch.autograd.grad(function(*operands, alpha=2), operands, upstream)

    operands, upstream = [each.requires_grad_() for each in given(8, 8, 4)], whole(3, 8, 8)
    update = torch.compile(torch.baddbmm, backend="aot_eager") if compiles else torch.baddbmm
    same(gradients(update), gradients(exact))
    assert ran()[TILED] == 1


def shifted(x):
    return x.new_empty(x.numel() + 1)[1:].view_as(x).copy_(x)


LEFT_TO_TORCH = {
    "alpha is zero": lambda c, a, b: (c, a, b, {"alpha": 0}),
    "alpha or beta": lambda c, a, b: (c, a, b, {"beta": 2}),
    "multiple of 8": lambda c, a, b: (c[..., :20].contiguous(), a, b[..., :20], {}),
    "start on 16 bytes": lambda c, a, b: (shifted(c), a, b, {}),
    "not a contiguous vector": lambda c, a, b: (c.mT.contiguous().mT, a, b, {}),
    "one value for each column": lambda *_: (*given(k=MOST_RANK + 8), {}),
}


@pytest.mark.parametrize("reason", LEFT_TO_TORCH)
def test_torch_runs_other_forms(reason):
    *operands, factors = LEFT_TO_TORCH[reason](*given())
    same(torch.baddbmm(*operands, **factors), exact(*operands, **factors))
    [row] = gemmpick.coverage()
    assert row.instance is None and reason in row.reason


def test_torch_writes_into_the_addend_and_into_a_strided_output():
    addend, a, b = given()
    wanted, updated = exact(addend, a, b), addend.clone()
    same(torch.baddbmm(addend, a, b, out=matrix(70, 136, batch=[3], pad=8)), wanted)
    same(torch.baddbmm(updated, a, b, out=updated), wanted)
    same(addend.baddbmm_(a, b), wanted)
    assert ran() == {None: 3}


def test_torchs_errors_stay():
    addend, a, b = given()
    with pytest.raises(RuntimeError):
        torch.baddbmm(addend, a, b, alpha=1j)
    with pytest.raises(RuntimeError):
        torch.baddbmm(addend, a, b.float())


def test_a_recording_and_a_trace_hold_it(tmp_path):
    operands, paths = given(), [tmp_path / "gemms.csv", tmp_path / "trace.json"]
    with gemmpick.record(paths[0]), torch.profiler.profile(record_shapes=True) as profile:
        torch.baddbmm(*operands, alpha=2)
        torch.baddbmm(*operands, beta=2)
    profile.export_chrome_trace(str(paths[1]))
    for path in paths:
        counts = read_workload([path]).counts
        assert counts.pop(OPERATION.problem(m=70, n=136, k=24, batch=3, dtype="float16")) == 1
        assert [each.operation for each in counts] == ["dense"]


@pytest.mark.parametrize("instance", [VENDOR, SPACE.instance_named(TILED)], ids=str)
def test_a_trial_passes_a_right_result_and_no_other(instance):
    key = OPERATION.problem(m=24, n=40, k=4, batch=2, dtype="float16")
    trial = SPACE.trial(key, 1, torch.device(DEVICE))
    run = SPACE.plan(instance, key, GPU).runner(GPU)
    assert trial.is_right(run, instance != VENDOR)
    assert not trial.is_right(lambda operands: run(operands._replace(bias=operands.bias * 1.05)))
    assert not trial.is_right(lambda operands: None)


@pytest.mark.gpu
@pytest.mark.shipped
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_the_shipped_selector_runs_it_in_a_graph(dtype):
    addend, a, b = (each.to(dtype) for each in given(1000, 1024, 4, 16))
    a = a.permute(1, 2, 0).contiguous().permute(2, 0, 1)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = torch.baddbmm(addend, a, b, alpha=2)
    a.neg_()
    graph.replay()
    same(result, exact(addend, a, b, 2))
    assert None not in ran()
