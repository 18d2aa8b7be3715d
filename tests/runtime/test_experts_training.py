"""`experts` with gradients, on the kernels of `experts_training`."""

from collections import Counter

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import gemmpick
from gemmpick.kernels.experts_training.problem import GEMMS
from gemmpick.workloads import read_workload
from tests.kernels.experts.layers import ACTIVATIONS, layer, with_gpt_oss_form
from tests.kernels.experts.training import (
    GATED,
    LARGE,
    OUTER,
    SUMMED,
    gemms_that_ran,
    select_training,
)
from tests.products import DEVICE
from tests.runtime.picks import same, select

LEAVES = "x", "gate_up", "down", "expert_weights"


@pytest.fixture(autouse=True)
def unwritten_memory_is_nan():
    torch.manual_seed(0)
    torch.use_deterministic_algorithms(True, warn_only=True)  # which fills every new tensor
    yield
    torch.use_deterministic_algorithms(False)


def small(tokens=9, **sizes):
    """One expert has no tokens, and some ids are no expert's."""
    given = layer(tokens, experts=3, **sizes)
    ids = given["expert_ids"].masked_fill_(given["expert_ids"] == 1, 3)
    ids[0, 0] = -1
    return given


def plain(x, gate_up, down, expert_ids, expert_weights, activation="silu"):
    """Every expert runs on every token, in float64."""
    gate, up = torch.einsum("th,eih->tei", x.double(), gate_up.double()).chunk(2, 2)
    rows = torch.einsum("tei,ehi->teh", ACTIVATIONS[activation](gate) * up, down.double())
    is_chosen = expert_ids[..., None] == torch.arange(len(down), device=DEVICE)
    return torch.einsum("teh,tk,tke->th", rows, expert_weights.double(), is_chosen.double())


def with_gradients(function, given, trained=LEAVES):
    given = given | {name: given[name].detach().requires_grad_() for name in trained}
    out = function(**given)
    upstream = torch.arange(out.numel(), device=DEVICE).view_as(out) % 5 - 2
    return out, *torch.autograd.grad(out, [given[name] for name in trained], upstream.to(out))


def assert_near(found, wanted, roundings=2):
    for own, exact in zip(found, wanted, strict=True):
        allowed = roundings * torch.finfo(found[0].dtype).eps * exact.double().norm()
        assert (own.double() - exact).norm() <= allowed


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("ours", [(GATED,), (SUMMED, OUTER)], ids=len)
def test_gradients_are_right_on_any_mixture_of_kernels_and_torch(ours, activation):
    select("experts_training", *ours)
    given = small() | {"activation": activation}
    found = with_gradients(gemmpick.experts, given)
    assert gemms_that_ran().total() == 2 * len(ours)
    assert_near(found, with_gradients(plain, given))
    *_, of_gate_up, of_down, of_weights = found
    assert not (of_gate_up[1].any() or of_down[1].any() or of_weights[0, 0])


def test_torch_runs_a_gemm_after_a_kernel_has_sorted():
    select_training()
    gemmpick.experts(**(given := small()) | {"x": given["x"].clone().requires_grad_()})
    first, *_ = (row.problem for row in gemmpick.coverage(reset=True))
    gemmpick.configure(pins={first.resized(gemm=gemm): "torch" for gemm in GEMMS[1:]})
    assert_near(with_gradients(gemmpick.experts, given), with_gradients(plain, given))
    assert gemms_that_ran() == {"gate_up": 1}


@pytest.mark.parametrize("ids", [0, 7], ids=["one expert", "no expert"])
def test_uneven_routing_and_other_dtypes_and_strides(ids):
    select_training()
    given = layer(35, experts=2)
    given["expert_ids"] = torch.full_like(given["expert_ids"], ids).to(torch.int16)
    given["expert_weights"] = given["expert_weights"].half().T.contiguous().T
    given["x"] = given["x"].T.contiguous().T
    assert_near(with_gradients(gemmpick.experts, given), with_gradients(plain, given))
    assert gemms_that_ran() == Counter(GEMMS)


@pytest.mark.parametrize(
    ("trained", "gemms"),
    [
        ("x", ["gate_up_input"]),
        ("gate_up", ["gate_up_weight"]),
        ("down", ["down_weight"]),
        ("expert_weights", []),
    ],
)
def test_what_is_frozen_costs_no_gemm_and_a_recording_agrees(trained, gemms, tmp_path):
    select_training()
    given = small()
    with gemmpick.record(path := tmp_path / "gemms.csv"):
        found = with_gradients(gemmpick.experts, given, [trained])
    assert_near(found, with_gradients(plain, given, [trained]))
    recorded = Counter(key.as_dict()["gemm"] for key in read_workload([path]).counts)
    assert gemms_that_ran() == recorded == Counter(["gate_up", "down", "down_input", *gemms])


def under_autocast(**given):
    with torch.autocast(DEVICE, torch.bfloat16):
        return gemmpick.experts(**given)


WAYS = {
    "again": lambda: gemmpick.experts,
    "checkpointed": lambda: lambda **x: checkpoint(gemmpick.experts, use_reentrant=False, **x),
    "autocast": lambda: under_autocast,
    "compiled": lambda: torch.compile(
        gemmpick.experts, backend="aot_eager", fullgraph=True, dynamic=True
    ),
}


@pytest.mark.parametrize("way", WAYS)
def test_the_bits_are_the_same(way):
    select_training()
    wanted = with_gradients(gemmpick.experts, given := small())
    assert_near(wanted, with_gradients(plain, given))
    gemms_that_ran()
    same(with_gradients(WAYS[way](), given), wanted)
    assert gemms_that_ran().keys() == set(GEMMS)


def test_compiled_code_runs_on_torch_the_sizes_that_no_kernel_takes():
    select_training()
    given = small(inner=12)
    assert_near(with_gradients(WAYS["compiled"](), given), with_gradients(plain, given))
    assert ["multiples of 8" in row.reason for row in gemmpick.coverage()] == [True] * len(GEMMS)


def test_gradients_accumulate_over_a_graph_that_is_kept():
    select_training()
    given = small()
    leaves = [given[name].requires_grad_() for name in LEAVES]
    (loss := gemmpick.experts(**given).sum()).backward(retain_graph=True)
    once = [each.grad.clone() for each in leaves]
    loss.backward()
    same([each.grad for each in leaves], [2 * each for each in once])
    assert_near(once, torch.autograd.grad(plain(**given).sum(), leaves))


def test_a_double_backward_falls_to_torch_with_weights_that_come_from_x():
    def of_penalty(function):
        x, down = (given[name].detach().requires_grad_() for name in ("x", "down"))
        out = function(**given | {"x": x, "down": down, "expert_weights": x[:, :2].sigmoid()})
        [first] = torch.autograd.grad(out.sum(), x, create_graph=True)
        return first, *torch.autograd.grad(first.square().sum(), (x, down))

    select_training()
    given = small()
    assert_near(of_penalty(gemmpick.experts), of_penalty(plain), roundings=4)
    assert gemms_that_ran() == Counter(["gate_up", "down"])


@pytest.mark.parametrize("settings", [{}, {"time_picks": True}])
def test_with_no_selector_torch_runs(settings):
    gemmpick.configure(**settings)
    found = with_gradients(gemmpick.experts, given := small())
    [(instance, reason)] = {(row.instance, row.reason) for row in gemmpick.coverage()}
    assert instance is None and "gradients, and there is no selector of experts_training" in reason
    same(found, with_gradients(gemmpick.experts, given | {"instance": "torch"}))


LEFT_TO_TORCH = {
    "no fp8, bias": lambda: with_gpt_oss_form(small()),
    "interleaved rows": lambda: small() | {"interleaved": True},
    "multiples of 8": lambda: small(inner=12),
    "contiguous": lambda: (given := small()) | {"down": given["down"].mT.contiguous().mT},
    "empty": lambda: layer(0),
}


@pytest.mark.parametrize("reason", LEFT_TO_TORCH)
def test_other_forms_stay_with_torch(reason):
    select_training()
    found = with_gradients(gemmpick.experts, given := LEFT_TO_TORCH[reason]())
    assert [reason in row.reason for row in gemmpick.coverage()] == [True, True]
    same(found, with_gradients(gemmpick.experts, given | {"instance": "torch"}))


def test_batch_invariance_still_refuses_gradients():
    select_training()
    gemmpick.configure(batch_invariant=True)
    with pytest.raises(ValueError, match="kernels of training are not batch-invariant"):
        with_gradients(gemmpick.experts, small())


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("ours", [(GATED, SUMMED, OUTER), (GATED,), (SUMMED, OUTER), LARGE[0]])
def test_a_graph_holds_both_passes_and_follows_the_routing(ours, dtype):
    select("experts_training", *ours)
    torch.use_deterministic_algorithms(False)
    given = layer(40, experts=8, hidden=264, inner=136, dtype=dtype)
    with_gradients(gemmpick.experts, given)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        found = with_gradients(gemmpick.experts, given)
    given["expert_ids"].add_(3)
    graph.replay()
    assert_near(found, with_gradients(plain, given))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("ours", [(GATED, SUMMED, OUTER), *LARGE])
def test_a_large_layer_is_deterministic_and_never_waits_for_the_card(ours, dtype):
    select("experts_training", *ours)
    given = layer(3000, top_k=4, experts=16, hidden=520, inner=264, dtype=dtype)
    wanted = with_gradients(gemmpick.experts, given)
    torch.cuda.set_sync_debug_mode("error")
    try:
        found = with_gradients(gemmpick.experts, given)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    same(found, wanted)
    assert gemms_that_ran() == Counter(2 * GEMMS)
    assert_near(found, with_gradients(plain, given))


@pytest.mark.gpu
@pytest.mark.parametrize("ours", LARGE)
def test_large_tiles_skip_ids_of_no_expert_and_give_an_empty_one_zeros(ours):
    select("experts_training", *ours)
    found = with_gradients(gemmpick.experts, given := small(300))
    assert gemms_that_ran() == Counter(GEMMS) and not (found[2][1].any() or found[3][1].any())
    assert_near(found, with_gradients(plain, given))


@pytest.mark.gpu
@pytest.mark.parametrize("ours", LARGE)
def test_a_chain_of_overlapping_passes_gives_the_same_bits_every_time(ours):
    """Each kernel may start before the last has ended, and its scratch memory is used again."""

    def chain(between):
        results = []
        for ids in routings:
            results += with_gradients(gemmpick.experts, given | {"expert_ids": ids})
            between()
        return results

    select("experts_training", *ours)
    torch.use_deterministic_algorithms(False)
    given = layer(2000, top_k=8, experts=64, hidden=512, inner=256, dtype=torch.bfloat16)
    routings = [(given["expert_ids"].roll(step, 0) + step) % (64 - step) for step in range(5)]
    wanted = chain(torch.cuda.synchronize)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        found = chain(lambda: None)
    for _ in range(20):
        graph.replay()
        same(found, wanted)


@pytest.mark.gpu
@pytest.mark.shipped
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("tokens", [3, 3000])
def test_the_shipped_selector_trains_a_layer(tokens, dtype):
    given = layer(tokens, top_k=4, experts=16, hidden=1024, inner=512, dtype=dtype)
    found = with_gradients(gemmpick.experts, given)
    assert tokens == 3 or gemms_that_ran() == Counter(GEMMS)
    assert_near(found, with_gradients(plain, given))
