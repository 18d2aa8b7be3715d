"""`enable` on transformers' experts and `FP8Linear`."""

import copy
import pickle

import pytest
import torch
from torch._dynamo.testing import CompileCounter
from torch._subclasses import FakeTensorMode
from transformers import FineGrainedFP8Config
from transformers.integrations import finegrained_fp8, moe

import gemmpick
from gemmpick.integrations import enabling, patching
from tests.integrations.transformers.test_experts import (
    assert_near,
    clamped,
    experts_of,
    instances,
    logits,
    small,
)
from tests.integrations.transformers.test_linears import (  # noqa: F401
    FEW_ROWS,
    activations,
    fp8_layer,
    transformers_calls,
)
from tests.kernels.experts.layers import assert_right, exact_fp8, layer  # noqa: F401
from tests.products import FP8
from tests.runtime import picks
from tests.runtime.experts_picks import TILED, TILED_FP8, rows_of_experts, select
from tests.runtime.test_deploying import python  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore:gemmpick.patch")
SERVED = [TILED, TILED]
DEFAULT = "auto" if "auto" in moe.ALL_EXPERTS_FUNCTIONS else "grouped_mm"


@pytest.fixture(autouse=True)
def transformers_not_yet_entered(monkeypatch):
    for registry in (moe.ALL_EXPERTS_FUNCTIONS, finegrained_fp8.ALL_FP8_EXPERTS_FUNCTIONS):
        monkeypatch.delitem(vars(registry), "get_interface", raising=False)
    monkeypatch.setattr(enabling, "_waiting", dict(enabling.SEAMS))
    monkeypatch.setattr(patching, "_fp8_follows_switch", False)


def inputs():
    given = layer(5, hidden=32)
    return given["x"], given["expert_ids"], given["expert_weights"]


def test_experts_built_before_or_after_are_reached_until_the_switch_is_off():
    wanted = logits(before := small())
    select()
    for _ in range(2):
        with gemmpick.enable():
            (after := small()).load_state_dict(before.state_dict())
            for model in (before, after):
                assert_near(logits(model), wanted)
                assert instances() == SERVED
        assert torch.equal(logits(before), wanted) and not instances()
    gemmpick.enable()
    gemmpick.disable()
    assert torch.equal(logits(after), wanted) and not instances()


def test_a_switch_made_during_a_pause_takes_effect_after_it():
    model = small()
    select()
    pause = gemmpick.configure(enabled=False)
    gemmpick.enable()
    with pause:
        logits(model)
        assert TILED not in instances()
    logits(model)
    assert instances() == SERVED


@pytest.mark.filterwarnings("ignore")
def test_a_torchscript_trace_holds_transformers_own_layers():
    picks.select("block_scaled_mm", FEW_ROWS)
    select()
    gemmpick.enable()
    experts, linear = experts_of(small()), fp8_layer().requires_grad_(False)
    for each, given in ((experts, inputs()), (linear, (activations(3, 256),))):
        traced = torch.jit.trace(each, given, check_trace=False)
        assert "gemmpick::" not in str(traced.inlined_graph)
    assert FEW_ROWS not in picks.ran()


def test_generating_runs_every_step_on_our_experts():
    model = small()
    select()
    gemmpick.enable()
    model.generate(torch.arange(3, device=model.device)[None], min_new_tokens=3, max_new_tokens=3)
    assert sum(row.calls for row in rows_of_experts() if row.instance) == 6


def test_fp8_experts_are_reached():
    model = small(hidden_size=128, moe_intermediate_size=128)
    finegrained_fp8.replace_with_fp8_linear(model, [], FineGrainedFP8Config())
    experts, given = experts_of(model), layer(3, hidden=128, inner=128, dtype=FP8)
    state = {f"{name}_proj": given[name] for name in ("gate_up", "down")}
    state |= {f"{name}_proj_scale_inv": given[f"{name}_scale"] for name in ("gate_up", "down")}
    experts.load_state_dict(state, assign=True)
    select()
    gemmpick.enable()
    assert_right(experts(given["x"], given["expert_ids"], given["expert_weights"]), given)
    assert instances() == [TILED_FP8, TILED_FP8]


@pytest.mark.parametrize("chosen", sorted({"eager", "batched_mm", "grouped_mm"} - {DEFAULT}))
def test_a_users_own_implementation_runs_for_as_long_as_it_is_chosen(chosen):
    model = small(experts_implementation=chosen)
    select()
    gemmpick.enable()
    logits(model)
    assert [f"asks for {chosen}" in row.reason for row in rows_of_experts()] == [True, True]
    logits(model)
    model.set_experts_implementation(DEFAULT)
    logits(model)
    assert sorted(instances()) == ["None", "None", *SERVED]


@pytest.mark.parametrize("options", [{"experts_implementation": "eager"}, {"hidden_act": "relu2"}])
def test_experts_that_transformers_runs_only_warn_where_batches_must_not_matter(options):
    experts, given = experts_of(small(**options)), inputs()
    wanted = experts(*given).float()
    gemmpick.enable()
    gemmpick.configure(batch_invariant=True)
    with pytest.warns(UserWarning, match="experts, which may not be batch-invariant"):
        assert_near(experts(*given), wanted)


@pytest.mark.skipif(DEFAULT == "auto", reason="this transformers keeps its default to decode")
@pytest.mark.parametrize("chosen", [None, "batched_mm"])
def test_the_implementation_that_generate_swaps_in_is_no_choice_of_the_users(chosen, monkeypatch):
    model, given = small(experts_implementation=chosen), inputs()
    monkeypatch.setattr(type(model), "device", torch.device("cuda"))  # the CPU gets no swap
    select()
    gemmpick.enable()
    with model._optimize_model_for_decode():
        assert model.config._experts_implementation == "batched_mm"
        experts_of(model)(*given)
    assert (instances() == SERVED) == (chosen is None)
    model.set_experts_implementation("batched_mm")
    experts_of(model)(*given)
    assert TILED not in instances()


def test_a_function_that_a_user_registers_as_the_default_runs(monkeypatch):
    experts, given = experts_of(small()), inputs()
    select()
    gemmpick.enable()
    monkeypatch.setitem(moe.ExpertsInterface._global_mapping, DEFAULT, lambda _, x, *__: x + 1)
    assert torch.equal(experts(*given), given[0] + 1)


def test_the_id_of_an_expert_on_another_card_adds_nothing():
    experts, (x, ids, weights) = experts_of(small()), inputs()
    ids[0], ids[1:, 0] = 4, 4
    weights = weights.masked_fill(ids == 4, 0)
    wanted = experts(x, ids.clamp(max=3), weights).float()
    select()
    gemmpick.enable()
    assert_near(experts(x, ids, weights), wanted)
    assert instances() == SERVED


def test_an_export_holds_transformers_own_layer_even_one_that_an_exporter_puts_in(monkeypatch):
    experts, given = experts_of(small()), inputs()
    select()
    gemmpick.enable()
    monkeypatch.setattr(moe.ExpertsInterface, "get_interface", lambda *_: lambda _, x, *__: x + 1)
    assert torch.equal(torch.export.export(experts, given).module()(*given), given[0] + 1)


@pytest.mark.gpu
def test_a_graph_whose_capture_is_a_layers_first_call_replays_our_experts():
    first, second = (experts_of(small()) for _ in range(2))
    given = inputs()
    wanted = second(*given).float()
    select()
    gemmpick.enable()
    first(*given)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = second(*given)
    graph.replay()
    assert_near(result, wanted)
    assert [(row.instance.name, row.calls) for row in rows_of_experts()] == [(TILED, 2)] * 2


@pytest.mark.parametrize(
    ("make", "words"),
    [(lambda: small("gpt_oss"), "have a bias"), (lambda: clamped(small()), "the gate is not")],
)
def test_other_forms_stay_with_transformers(make, words):
    wanted = logits(model := make())
    select()
    gemmpick.enable()
    assert_near(logits(model), wanted)
    assert [words in row.reason for row in rows_of_experts()] == [True, True]


def test_a_hook_on_the_activation_sees_the_models_values_and_no_others():
    experts, seen = experts_of(small()), []
    experts.act_fn.register_forward_hook(lambda _, given, result: seen.append(result.dtype))
    select()
    gemmpick.enable()
    experts(*inputs())
    assert seen == [torch.float16]


def test_training_stays_with_transformers():
    experts, given = experts_of(small()).requires_grad_(), inputs()
    select()
    with torch.enable_grad():
        [wanted] = torch.autograd.grad(experts(*given).sum(), experts.down_proj)
        gemmpick.enable()
        [found] = torch.autograd.grad(experts(*given).sum(), experts.down_proj)
    assert_near(found.float(), wanted.float())
    assert ["needs gradients" in row.reason for row in rows_of_experts()] == [True, True]


def test_patching_and_the_switch_each_undo_only_themselves():
    experts, given = experts_of(small()), inputs()
    select()

    def is_served():
        experts(*given)
        return instances() == SERVED

    with gemmpick.enable():
        assert is_served() and gemmpick.unpatch(experts) == 0
        assert is_served() and gemmpick.patch(experts) == 1
    assert is_served()
    with gemmpick.enable():
        assert gemmpick.unpatch(experts) == 1 and is_served()
    assert not is_served()


def test_a_model_saved_under_the_switch_needs_no_gemmpick_to_load():
    experts, given = experts_of(small()), inputs()
    select()
    with gemmpick.enable():
        experts(*given)
        saved, twin = pickle.dumps(experts), copy.deepcopy(experts)
        twin(*given)
        assert [row.calls for row in rows_of_experts()] == [2, 2]
    assert b"gemmpick." not in saved and gemmpick.patch(pickle.loads(saved)) == 1


def test_a_first_call_on_fake_tensors_does_not_lose_the_layer():
    experts, given = experts_of(small()), inputs()
    select()
    gemmpick.enable()
    with FakeTensorMode(allow_non_fake_inputs=True):
        experts.config._experts_implementation = "batched_mm"
        experts(*given)
    experts.config._experts_implementation = DEFAULT
    experts(*given)
    assert instances() == SERVED


def test_layers_that_never_ran_share_one_graph_which_follows_the_switch(monkeypatch):
    registry = moe.ALL_EXPERTS_FUNCTIONS  # whose own default does not compile for float16
    monkeypatch.setitem(registry._global_mapping, DEFAULT, registry["batched_mm"])
    layers = [each.mlp.experts for each in small(num_hidden_layers=3).model.layers]
    given, counter = inputs(), CompileCounter()
    wanted = [each(*given).float() for each in layers]
    run = torch.compile(lambda each: each(*given), fullgraph=True, backend=counter)
    select()
    with gemmpick.enable():
        for each, result in zip(layers, wanted, strict=True):
            assert_near(run(each), result)
    assert instances() == SERVED and counter.frame_count == 1
    assert_near(run(layers[0]), wanted[0])
    assert not instances()


@pytest.mark.parametrize("is_compiled", [False, True])
def test_fp8_linears_built_before_or_after_are_reached_until_the_switch_is_off(is_compiled):
    picks.select("block_scaled_mm", FEW_ROWS)
    before, x = fp8_layer(), activations(3, 256)
    wanted = before(x)
    with gemmpick.enable():
        (after := fp8_layer()).load_state_dict(before.state_dict())
        if is_compiled:
            after = torch.compile(after, backend="aot_eager", fullgraph=True)
        torch.testing.assert_close([before(x), after(x)], [wanted] * 2, atol=0.02, rtol=2**-7)
        assert picks.ran()[FEW_ROWS] == 2
        assert (gemmpick.patch(before), gemmpick.unpatch(before)) == (1, 1)
        before(x)
        assert picks.ran()[FEW_ROWS] == 1
    torch.testing.assert_close([before(x), after(x)], [wanted] * 2)
    assert not picks.ran()


def test_an_fp8_linear_whose_method_accelerate_has_stored_is_reached():
    picks.select("block_scaled_mm", FEW_ROWS)
    linear = fp8_layer()
    linear._old_forward, linear.forward = linear.forward, lambda x: linear._old_forward(x)
    gemmpick.enable()
    linear(activations(3, 256))
    assert picks.ran()[FEW_ROWS] == 1


@pytest.mark.parametrize("value", [False, True])
def test_an_option_of_a_later_transformers_counts_only_where_a_layer_sets_it(value, monkeypatch):
    experts = experts_of(small())
    monkeypatch.setattr(moe, "use_experts_implementation", lambda has_new_form=False: None)
    experts.has_new_form = value
    select()
    gemmpick.enable()
    experts(*inputs())
    found = [(bool(row.instance), "has_new_form" in row.reason) for row in rows_of_experts()]
    assert found == [(not value, value)] * 2


def test_changed_seams_get_one_warning_and_transformers_own_layers(monkeypatch):
    wanted = logits(model := small())
    select()
    real = moe.ExpertsInterface.get_interface
    monkeypatch.setattr(moe.ExpertsInterface, "get_interface", lambda *given: real(*given))
    monkeypatch.setattr(finegrained_fp8.FP8Linear, "forward", own := lambda self, x, scale: x)
    with pytest.warns(UserWarning, match="leaves some layers to transformers") as caught:
        for _ in range(2):
            with gemmpick.enable():
                assert_near(logits(model), wanted)
    assert len(caught) == 1 and not instances() and finegrained_fp8.FP8Linear.forward is own


_RUN_EXPERTS = """
import torch
from transformers import Qwen3MoeConfig
from transformers.models.qwen3_moe.modeling_qwen3_moe import Qwen3MoeExperts
config = Qwen3MoeConfig(hidden_size=32, moe_intermediate_size=16, num_experts=2)
with torch.device("cuda" if torch.cuda.is_available() else "cpu"), torch.no_grad():
    Qwen3MoeExperts(config)(torch.ones(1, 32), torch.zeros(1, 1).long(), torch.ones(1, 1))
import gemmpick
from transformers.integrations import finegrained_fp8 as fp8
print(sum(row.problem.operation == "experts" for row in gemmpick.coverage()))
print(hasattr(fp8.FP8Linear, "_gemmpick"), type(fp8.__loader__).__name__)
"""


@pytest.mark.parametrize(
    ("start", "variable"),
    [
        ("import gemmpick, sys; gemmpick.enable(); assert 'transformers' not in sys.modules", "0"),
        ("import transformers.integrations.moe", "1"),
    ],
)
def test_transformers_may_be_imported_at_any_time(start, variable, python):  # noqa: F811
    done = python(start + _RUN_EXPERTS, GEMMPICK_ENABLE=variable)
    assert done.stdout.split() == ["2", "True", "SourceFileLoader"], done.stderr
