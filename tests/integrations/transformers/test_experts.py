"""`patch` on transformers' mixture-of-experts models."""

import copy
import pickle

import pytest
import torch

import gemmpick
from gemmpick.experiments.api.inputs import counts_of
from gemmpick.integrations.transformers.experts import is_reached
from gemmpick.kernels.experts.operation import OPERATION
from gemmpick.kernels.experts.problem import GEMMS
from gemmpick.serving import why_not_reached
from tests.kernels.experts.layers import assert_right, exact_fp8, layer  # noqa: F401
from tests.products import DEVICE, FP8
from tests.runtime.experts_picks import TILED, TILED_FP8, rows_of_experts, select

transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.filterwarnings("ignore:gemmpick.patch")

_SMALL = {"hidden_size": 32, "intermediate_size": 24, "vocab_size": 50, "num_hidden_layers": 1}
_SMALL |= {"num_attention_heads": 2, "num_key_value_heads": 2, "num_experts_per_tok": 2}
_SMALL |= {"initializer_range": 0.2}  # so that the experts weigh in the logits
_MODELS = {
    "qwen3_moe": {"num_experts": 4, "moe_intermediate_size": 16},
    "mixtral": {"num_local_experts": 4},
    "deepseek_v3": {"n_routed_experts": 4, "moe_intermediate_size": 16, "first_k_dense_replace": 0}
    | {"n_group": 2, "topk_group": 1, "q_lora_rank": 8, "kv_lora_rank": 8},
    "gpt_oss": {"num_local_experts": 4},
}


def small(kind="qwen3_moe", **changes):
    config = transformers.AutoConfig.for_model(kind, **_SMALL | _MODELS[kind] | changes)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float16)
    return model.to(DEVICE).eval().requires_grad_(False)


def experts_of(model):
    return model.model.layers[0].mlp.experts


def logits(model):
    return model(torch.arange(7, device=DEVICE)[None], use_cache=False).logits.float()


def assert_near(actual, wanted):
    assert (actual - wanted).norm() < 3e-3 * wanted.norm()


def instances():
    return [str(row.instance) for row in rows_of_experts()]


@pytest.mark.parametrize(
    ("kind", "activation"),
    [("qwen3_moe", "silu"), ("mixtral", "silu"), ("deepseek_v3", "silu"), ("mixtral", "gelu_new")],
)
def test_logits_are_those_of_the_unpatched_model(kind, activation):
    model = small(kind, hidden_act=activation)
    wanted, linears = logits(model), sum(type(x) is torch.nn.Linear for x in model.modules())
    select()
    assert (gemmpick.patch(model), gemmpick.patch(model)) == (linears + 1, 0)
    assert_near(logits(model), wanted)
    assert instances() == [TILED, TILED]
    assert gemmpick.unpatch(model) == linears + 1 and experts_of(model).config is model.config
    assert torch.equal(logits(model), wanted) and not instances()


@pytest.mark.parametrize("implementation", ["eager", "batched_mm", "grouped_mm"])
def test_with_no_selector_the_models_own_implementation_gives_the_same_bits(implementation):
    model = small()
    model.set_experts_implementation(implementation)
    wanted = logits(model)
    model.set_experts_implementation("eager")
    gemmpick.patch(experts_of(model))
    model.set_experts_implementation(implementation)
    assert torch.equal(logits(model), wanted)
    assert ["no selector of experts" in row.reason for row in rows_of_experts()] == [True, True]


def test_with_no_selector_a_patched_layer_skips_our_code_until_there_is_one():
    gemmpick.patch(experts_of(model := small()))
    assert torch.equal(logits(model), logits(model))
    assert [(row.calls, "first call" in row.reason) for row in rows_of_experts()] == [(1, True)] * 2
    logits(model)
    assert len(rows_of_experts()) == 2
    logits(model)
    select()
    logits(model)
    assert sorted(instances()) == ["None", "None", TILED, TILED]


def test_a_layer_is_served_again_once_the_model_stops_asking_for_another_implementation():
    model = small()
    config = experts_of(model).config
    select()
    gemmpick.patch(experts_of(model))
    registry = transformers.integrations.moe.ALL_EXPERTS_FUNCTIONS
    registry["other"] = lambda layer, x, *_: x
    try:
        config._experts_implementation = "other"
        logits(model)
    finally:
        del registry["other"]
    config._experts_implementation = "eager"
    logits(model)
    assert sorted(instances()) == ["None", "None", TILED, TILED]


def test_with_no_selector_a_patched_layer_is_still_batch_invariant():
    gemmpick.patch(experts_of(model := small()))
    with gemmpick.configure(batch_invariant=True):
        logits(model)
    assert [row.reason for row in rows_of_experts()] == ["the same for every M"] * 2


def test_a_layer_that_transformers_would_run_raises_where_batches_must_not_matter():
    gemmpick.patch(experts := experts_of(model := small()))
    experts.has_bias = True
    with gemmpick.configure(batch_invariant=True):
        for _ in range(2):
            with pytest.raises(ValueError, match="cannot be batch-invariant: the experts have a"):
                logits(model)


def test_a_patched_layers_config_is_the_models_own():
    select()
    gemmpick.patch(experts := experts_of(model := small()))
    saved = experts.config._experts_implementation
    assert saved == model.config._experts_implementation != "eager"
    experts.config._experts_implementation, experts.config.router_aux_loss_coef = "eager", 0.5
    assert model.config._experts_implementation == "eager"
    assert model.config.router_aux_loss_coef == 0.5
    model.set_experts_implementation(saved)
    logits(model)
    assert experts.config._experts_implementation == saved and instances() == [TILED, TILED]


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize(("activation", "calls"), [(torch.nn.ReLU, 2), (torch.nn.Tanh, 0)])
def test_a_change_to_a_layer_after_patching_takes_effect(activation, calls, is_compiled):
    patched, given = experts_of(small(experts_implementation="batched_mm")), layer(5, hidden=32)
    inputs, plain = (
        (given["x"], given["expert_ids"], given["expert_weights"]),
        copy.deepcopy(patched),
    )
    select()
    gemmpick.patch(patched)
    patched = copy.deepcopy(patched)
    patched.act_fn = plain.act_fn = activation()
    run = torch.compile(patched, fullgraph=True, backend="eager") if is_compiled else patched
    assert_near(run(*inputs), plain(*inputs).float())
    assert instances().count(TILED) == calls


@pytest.mark.filterwarnings("ignore:left out")
def test_record_lists_the_gemms_of_a_patched_layer_that_transformers_runs(tmp_path):
    gemmpick.patch(model := small())
    logits(model)
    with gemmpick.record(path := tmp_path / "gemms.csv"):
        logits(model)
    sizes = {"tokens": 7, "top_k": 2, "experts": 4, "hidden": 32, "intermediate": 16}
    keys = (OPERATION.problem(**sizes, gemm=gemm, dtype="float16") for gemm in GEMMS)
    assert counts_of(path, operation="experts") == dict.fromkeys(keys, 1)


def clamped(model):
    experts_of(model)._apply_gate = lambda x: (
        torch.nn.functional.silu(x[:, :16].clamp(max=7)) * x[:, 16:]
    )
    return model


def interleaved(model):
    experts_of(model).is_concatenated = False
    return model


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: small("gpt_oss"), "have a bias"),
        (lambda: interleaved(small()), "interleaved"),
        (lambda: clamped(small()), "the gate is not"),
        (lambda: small(hidden_act="relu2"), "the gate is not"),
        (lambda: small().float(), "no kernels for torch.float32"),
        (lambda: small().requires_grad_(), "needs gradients"),
    ],
)
def test_other_forms_stay_with_transformers_and_coverage_says_why(make, words):
    model = make()
    wanted = logits(model)
    select()
    gemmpick.patch(experts_of(model))
    assert torch.equal(logits(model), wanted)
    found = [(row.instance, row.reason) for row in rows_of_experts()]
    assert len(found) == 2 and words in found[0][1] and "transformers runs it" in found[0][1]
    assert found[0][0] is None


def test_a_copy_is_patched_and_follows_its_own_config():
    model = small()
    wanted = logits(model)
    select()
    gemmpick.patch(experts_of(model))
    twin = copy.deepcopy(model)
    assert experts_of(twin).config is twin.config
    assert is_reached(pickle.loads(pickle.dumps(experts_of(model))))
    assert_near(logits(twin), wanted)
    assert instances() == [TILED, TILED]


@pytest.mark.parametrize("is_served", [True, False])
def test_a_patched_layer_compiles_into_one_graph(is_served):
    model, given = small(experts_implementation="batched_mm"), layer(5, hidden=32)
    inputs = given["x"], given["expert_ids"], given["expert_weights"]
    wanted = experts_of(model)(*inputs).float()
    if is_served:
        select()
    gemmpick.patch(experts_of(model))
    compiled = torch.compile(experts_of(model), fullgraph=True, backend="aot_eager")
    assert_near(compiled(*inputs), wanted)
    assert instances() == [TILED, TILED] * is_served


def test_after_warm_up_no_count_of_tokens_needs_another_kernel():
    experts, given = experts_of(small()), layer(5, hidden=32)
    select()
    gemmpick.patch(experts)
    assert gemmpick.warm_up(experts) > 0
    experts(given["x"], given["expert_ids"].int(), top_k_weights=given["expert_weights"].half())
    assert instances() == [TILED, TILED]


def test_fp8_experts_are_reached_through_their_own_registry():
    from transformers.integrations.finegrained_fp8 import replace_with_fp8_linear

    model = small(hidden_size=128, moe_intermediate_size=128)
    replace_with_fp8_linear(model, [], transformers.FineGrainedFP8Config())
    experts, given = experts_of(model), layer(3, hidden=128, inner=128, dtype=FP8)
    state = {f"{name}_proj": given[name] for name in ("gate_up", "down")}
    state |= {f"{name}_proj_scale_inv": given[f"{name}_scale"] for name in ("gate_up", "down")}
    experts.load_state_dict(state, assign=True)
    select()
    assert gemmpick.patch(experts) == 1
    with torch.no_grad():
        assert_right(experts(given["x"], given["expert_ids"], given["expert_weights"]), given)
    assert instances() == [TILED_FP8, TILED_FP8]


def test_a_configs_activation_tells_whether_its_experts_are_reached():
    from transformers.activations import ACT2FN

    gemmpick.patch(experts := experts_of(small()))
    for name in ACT2FN:
        experts.act_fn = ACT2FN[name]
        assert is_reached(experts) == (not why_not_reached(activation=name)), name


@pytest.mark.parametrize(
    ("form", "is_run"),
    [
        ({}, True),
        ({"block_size": (64, 64)}, False),
        ({"block_size": None}, False),
        ({"activation_scheme": "static"}, False),
        ({"scale_format": "ue8m0"}, False),
    ],
    ids=str,
)
def test_a_configs_quantisation_tells_whether_its_experts_are_reached(form, is_run):
    from transformers.integrations.finegrained_fp8 import replace_with_fp8_linear

    model, config = small(), transformers.FineGrainedFP8Config()
    names = {"block_size": "weight_block_size", "scale_format": "scale_fmt"}
    vars(config).update({names.get(name, name): value for name, value in form.items()})
    replace_with_fp8_linear(model, [], config)
    assert gemmpick.patch(experts_of(model)) == is_run
    assert (why_not_reached(quantisation="fp8", **form) is None) == is_run
    assert "awq" in why_not_reached(quantisation="awq", **form)
