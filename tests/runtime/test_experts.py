from itertools import product

import pytest
import torch

import gemmpick
from gemmpick.core.errors import InputError
from gemmpick.kernels.experts.operation import OPERATION
from tests.kernels.experts.layers import (
    ACTIVATIONS,
    assert_right,
    exact_fp8,  # noqa: F401
    expected,
    layer,
    with_gpt_oss_form,
)
from tests.products import DEVICE, FP8
from tests.runtime.experts_picks import (
    DIRECT,
    GEMV,
    GEMV_CHANNEL,
    GEMV_FP8,
    SPECIALISED,
    TILED,
    TILED_FP8,
    rows_of_experts,
    select,
)

PACKED = "experts_persistent_64x128x64_s4_w4_p2_flatten_packed"


def ran():
    return {row.problem.as_dict()["gemm"]: str(row.instance) for row in rows_of_experts()}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, FP8], ids=str)
def test_with_no_selector_torch_runs_any_sizes(dtype):
    given = layer(9, hidden=133, inner=70, dtype=dtype)
    result = gemmpick.experts(**given)
    if dtype == torch.float32:
        torch.testing.assert_close(result, expected(**given).float())
    else:
        assert_right(result, given)
    assert ran() == {"gate_up": "None", "down": "None"}


def test_each_gemm_has_its_own_pick_and_its_own_row_in_coverage():
    select()
    given = layer(2)
    sizes = {"tokens": 2, "top_k": 2, "experts": 4, "hidden": 24, "intermediate": 40}
    gemmpick.configure(pins={OPERATION.problem(**sizes, gemm="down", dtype="float16"): GEMV})
    assert_right(gemmpick.experts(**given), given)
    assert ran() == {"gate_up": TILED, "down": GEMV}


@pytest.mark.parametrize(
    "pair", list(product((GEMV, TILED, DIRECT, "torch"), repeat=2)), ids=" ".join
)
def test_any_two_instances_work_together_and_ids_of_no_expert_add_nothing(pair):
    """Whatever is read outside the matrices is NaN, and so is the weight of such an id."""
    given = layer(3, top_k=3, experts=5, hidden=16, inner=8)
    for name in ("gate_up", "down"):
        given[name][[0, -1]] = torch.nan
        given[name] = given[name][1:-1]
    ids = torch.tensor([[2, -1, 2], [3, 2**32, -(2**63)], [1, 2**63 - 1, 2]], device=DEVICE)
    given["expert_weights"][(ids < 0) | (ids > 2)] = torch.nan
    given["x"][1] = torch.nan
    assert_right(
        gemmpick.experts(**given | {"expert_ids": ids}, instance=pair), given | {"expert_ids": ids}
    )


@pytest.mark.gpu
@pytest.mark.parametrize("known", [0, 150])
def test_the_warp_specialised_kernel_leaves_out_ids_of_no_expert(known):
    given = layer(200, experts=3, hidden=384, inner=128, dtype=FP8)
    given["expert_ids"][known:] = given["expert_ids"].new_tensor([-1, 3])
    given["down_scale"] = given["down_scale"].transpose(0, 1).contiguous().transpose(0, 1)
    assert_right(gemmpick.experts(**given, instance=SPECIALISED), given)


def test_packed_rows_leave_out_ids_of_no_expert():
    given = layer(20)
    given["expert_ids"][::3] = 4
    assert_right(gemmpick.experts(**given, instance=PACKED), given)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("instance", [TILED, "torch"])
def test_activations(instance, activation):
    given = layer(4, experts=2) | {"activation": activation}
    assert_right(gemmpick.experts(**given, instance=instance), given)


@pytest.mark.parametrize("instance", [GEMV, TILED, "torch"])
@pytest.mark.parametrize(
    ("ids", "weights"), [(torch.int32, torch.float16), (torch.uint8, torch.float64)], ids=str
)
def test_inputs_of_other_widths_and_strides(instance, ids, weights):
    given = layer(2, hidden=16, inner=8)
    given["x"] = given["x"].t().contiguous().t()
    given["expert_ids"] = given["expert_ids"].to(ids).t().contiguous().t()
    given["expert_weights"] = given["expert_weights"].to(weights)[:1].expand(2, 2)
    given["down"] = torch.nn.functional.pad(given["down"], (0, 8, 0, 3), value=torch.nan)[
        :, :16, :8
    ]
    assert_right(gemmpick.experts(**given, instance=instance), given)


@pytest.mark.parametrize(
    "pair",
    [(TILED_FP8, GEMV_FP8), (GEMV_FP8, TILED_FP8), (f"{DIRECT}_fp8",) * 2],
    ids=" ".join,
)
def test_fp8_with_scales_in_any_strides(pair):
    given = layer(1, experts=2, hidden=256, inner=128, dtype=FP8)
    given["expert_ids"][0] = torch.tensor([7, 1])
    given["x"][0, :128] = 0
    for name in ("gate_up_scale", "down_scale"):
        padded = torch.nn.functional.pad(given[name].permute(2, 1, 0), (0, 1), value=torch.nan)
        given[name] = padded.contiguous()[..., :-1].permute(2, 1, 0)
    assert_right(gemmpick.experts(**given, instance=pair), given)


@pytest.mark.parametrize(
    "instance",
    [
        GEMV_CHANNEL,
        f"{DIRECT}_fp8_channel",
        "experts_persistent_128x128x128_s4_w8_p1_flatten_packed_fp8_channel",
        "torch",
    ],
)
def test_fp8_by_channel_with_one_scale_for_each_expert_and_ids_of_no_expert(instance):
    tokens = 40 if "persistent" in instance else 2
    given = layer(tokens, experts=2, hidden=144, inner=16, dtype=FP8, by_channel=True)
    given["expert_ids"][0] = torch.tensor([7, 1])
    given["x"][:, :128] *= 2**-7  # which scales for blocks would keep more exactly
    given["down_scale"] = given["down_scale"][:, :1].expand(-1, 144, 1)
    assert_right(gemmpick.experts(**given, instance=instance), given)


def test_torch_runs_fp8_by_channel_where_the_selector_has_only_blocks():
    select()
    given = layer(3, hidden=128, inner=128, dtype=FP8, by_channel=True)
    assert_right(gemmpick.experts(**given), given)
    rows = [(row.problem.as_dict()["dtype"], row.instance) for row in rows_of_experts()]
    assert rows == [("float8_e4m3fn_channel", None)] * 2


def test_scales_for_blocks_and_for_channels_do_not_mix():
    given = layer(3, dtype=FP8, by_channel=True) | {"down_scale": layer(3, dtype=FP8)["down_scale"]}
    with pytest.raises(
        InputError, match=r"^down_scale must .* \[4, 24, 1\] where both are for rows"
    ):
        gemmpick.experts(**given)


@pytest.mark.parametrize(
    ("instance", "tokens"), [(GEMV, 2), (DIRECT, 30), (TILED, 30), (PACKED, 30), ("torch", 30)]
)
def test_biases_interleaved_rows_and_clamping(instance, tokens):
    given = with_gpt_oss_form(layer(tokens, experts=3, inner=72 if tokens > 2 else 16))
    given["expert_ids"][::4, 0] = 3
    given["down_bias"] = given["down_bias"].t().contiguous().t()
    assert_right(gemmpick.experts(**given, instance=instance), given)


def test_the_clamped_form_is_that_of_transformers_gpt_oss():
    from transformers.models.gpt_oss.modeling_gpt_oss import GptOssConfig, GptOssExperts

    select()
    given = with_gpt_oss_form(layer(5))
    del given["alpha"], given["limit"]
    given["x"] *= 5  # past the usual limit
    theirs = GptOssExperts(GptOssConfig(hidden_size=24, intermediate_size=40, num_local_experts=4))
    state = {f"{name}_proj": given[name].mT for name in ("gate_up", "down")}
    theirs.load_state_dict(state | {f"{x}_bias": given[f"{x[:-5]}_bias"] for x in state})
    routing = given["expert_ids"], given["expert_weights"]
    wanted = theirs.to(DEVICE)(given["x"].float(), *routing)
    compiled = torch.compile(gemmpick.experts, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(**given).float(), wanted, atol=0.03, rtol=2e-3)
    assert ran() == {"gate_up": TILED, "down": TILED}


def test_torch_runs_fp8_with_biases():
    select()
    given = with_gpt_oss_form(layer(3, hidden=128, inner=128, dtype=FP8))
    assert_right(gemmpick.experts(**given), given)
    assert all("take no bias" in row.reason for row in rows_of_experts())


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"activation": "silu"}, "alpha is only for the activation clamped_swiglu"),
        ({"limit": float("nan")}, "limit must be a finite number above 0"),
        ({"interleaved": "no"}, "interleaved must be True or False"),
        ({"down_bias": torch.zeros(4, 24, device=DEVICE)}, "down_bias must .* of torch.float16"),
        ({"gate_up_bias": torch.zeros(4, 40, device=DEVICE).half()}, r"must be \[4, 80\]"),
    ],
)
def test_a_wrong_part_of_the_clamped_form_is_named(change, words):
    with pytest.raises(InputError, match=words):
        gemmpick.experts(**with_gpt_oss_form(layer(3)) | change)


def test_the_bound_on_fp8_lets_no_token_be_four_percent_off():
    given = layer(100, hidden=128, inner=128, dtype=FP8)
    result = expected(**given).half()
    assert_right(result, given)
    result[7] *= 1.04
    with pytest.raises(AssertionError):
        assert_right(result, given)


def test_experts_that_lie_more_than_32_bits_apart():
    given = layer(1, top_k=1, experts=3, hidden=8, inner=8)
    given["expert_ids"][:] = 2
    memory = torch.empty(2**31 + 256, dtype=torch.float16, device=DEVICE)
    for name, start in (("gate_up", 0), ("down", 128)):
        given[name] = memory.as_strided(given[name].shape, (2**30, 8, 1), start).copy_(given[name])
    for instance in (GEMV, TILED):
        assert_right(gemmpick.experts(**given, instance=instance), given)


@pytest.mark.parametrize("sizes", [(0, 2), (3, 0)])
def test_no_tokens_or_no_choices(sizes):
    select()
    given = layer(*sizes)
    assert torch.equal(gemmpick.experts(**given), torch.zeros_like(given["x"]))


@pytest.mark.parametrize("dtype", [torch.float16, FP8], ids=str)
def test_meta_tensors_give_the_results_shape(dtype):
    result = gemmpick.experts(**{name: x.to("meta") for name, x in layer(3, dtype=dtype).items()})
    assert (result.shape, result.dtype, result.is_meta) == ((3, 24), torch.float16, True)


def test_matrices_that_the_kernels_cannot_read_go_to_torch():
    select()
    given = layer(3)
    given["down"] = given["down"].mT.contiguous().mT
    assert_right(gemmpick.experts(**given), given)
    assert all("rows of down are not contiguous" in row.reason for row in rows_of_experts())
    with pytest.raises(InputError, match="cannot run these tensors: the rows of down"):
        gemmpick.experts(**given, instance=TILED)


@pytest.mark.parametrize("ids", [[[0, 2], [2, 9], [-1, 0]], [[4, 4]] * 3], ids=["some", "none"])
def test_gradients_are_right_and_zero_for_an_expert_with_no_tokens(ids):
    given = layer(3, hidden=4, inner=3, dtype=torch.float64)
    given |= {"expert_ids": torch.tensor(ids, device=DEVICE)}
    names = "x", "gate_up", "down", "expert_weights"
    leaves = [given[name].double().requires_grad_() for name in names]

    def function(*tensors):
        return gemmpick.experts(**given | dict(zip(names, tensors, strict=True)))

    assert torch.autograd.gradcheck(function, leaves, fast_mode=True, nondet_tol=1e-12)
    for gradient in torch.autograd.grad(function(*leaves).sum(), leaves[1:3]):
        assert not gradient[[1, 3]].any()


def test_a_call_that_needs_gradients_goes_to_torch():
    select()
    given = layer(3)
    given["x"].requires_grad_()
    assert gemmpick.experts(**given).requires_grad
    [reason] = {row.reason for row in rows_of_experts()}
    assert reason.startswith("the call needs gradients, and there is no selector")


def test_torch_runs_while_it_is_set_to_leave_sms_free(monkeypatch):
    select()
    gemmpick.experts(**(given := layer(3)))
    assert ran() == {"gate_up": TILED, "down": TILED}
    monkeypatch.setattr(torch._C, "_get_sm_carveout_experimental", lambda: 8)
    assert_right(gemmpick.experts(**given), given)
    assert ran() == {"gate_up": "None", "down": "None"}


def test_autocast_to_another_dtype_does_not_reach_between_the_gemms():
    given = layer(3)
    with torch.autocast(DEVICE, torch.bfloat16):
        result = gemmpick.experts(**given, instance=("torch", TILED))
    assert_right(result, given)


def test_one_compiled_graph_serves_every_count_of_tokens():
    select()
    compiled = torch.compile(gemmpick.experts, fullgraph=True, dynamic=True, backend="aot_eager")
    with torch._dynamo.config.patch(error_on_recompile=True):
        for tokens in (5, 7):
            given = layer(tokens)
            assert_right(compiled(**given), given)
    assert ran() == {"gate_up": TILED, "down": TILED}


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("x", lambda x: x[None]),
        ("x", lambda x: x.int()),
        ("x", lambda x: x.tolist()),
        ("gate_up", lambda x: x[:, 1:]),
        ("gate_up", lambda x: x.float()),
        ("down", lambda x: x.mT),
        ("down", lambda x: x.half()),
        ("down", lambda x: x.to("meta")),
        ("expert_ids", lambda x: x.float()),
        ("expert_ids", lambda x: x[1:]),
        ("expert_weights", lambda x: x[:, 1:]),
        ("gate_up_scale", lambda x: None),
        ("down_scale", lambda x: x.half()),
        ("down_scale", lambda x: x.repeat(1, 2, 1)),
        ("activation", lambda x: "tanh"),
        ("instance", lambda x: (TILED,) * 3),
    ],
)
def test_a_wrong_argument_is_named(name, change):
    given = layer(3, dtype=FP8)
    with pytest.raises(InputError, match=f"^{name} must"):
        gemmpick.experts(**given | {name: change(given.get(name))})


def test_scales_are_refused_for_matrices_that_are_not_fp8():
    with pytest.raises(InputError, match="down_scale is only for"):
        gemmpick.experts(**layer(3), down_scale=torch.ones(4, 1, 1, device=DEVICE))


@pytest.mark.parametrize(
    ("instance", "words"),
    [(GEMV, "tokens from 1 to 8"), (TILED_FP8, "other dtypes"), ("tma_64x64x64_s4_w4", "experts")],
)
def test_an_instance_that_cannot_run_the_layer_is_refused(instance, words):
    with pytest.raises(InputError, match=words):
        gemmpick.experts(**layer(9), instance=instance)
