"""Training transformers' experts under `enable` and `patch`."""

import pytest
import torch

import gemmpick
from gemmpick.kernels.experts_training.problem import GEMMS
from tests.integrations.transformers.test_experts import experts_of, small
from tests.kernels.experts.training import GATED, gemms_that_ran, select_training
from tests.products import DEVICE
from tests.runtime.picks import same, select
from tests.runtime.test_low_rank_update import TILED as UPDATE

pytestmark = pytest.mark.filterwarnings("ignore:gemmpick.patch")


@pytest.fixture
def model():
    torch.manual_seed(0)
    return small().requires_grad_().train()


def gradients(model):
    model.zero_grad()
    ids = torch.arange(7, device=DEVICE)[None]
    model(input_ids=ids, labels=ids, use_cache=False).loss.backward()
    return [each.grad for each in model.parameters() if each.requires_grad]


def assert_near(found, wanted):
    for own, theirs in zip(found, wanted, strict=True):
        assert (own - theirs).float().norm() < 0.01 * theirs.float().norm()


@pytest.mark.parametrize("way", ["enable", "patch", "checkpointed", "reentrant", "compiled"])
def test_a_models_gradients_are_those_of_transformers(way, model):
    if way in ("checkpointed", "reentrant"):
        model.gradient_checkpointing_enable({"use_reentrant": way == "reentrant"})
    wanted = gradients(model)
    select_training()  # with no selector of `experts`
    gemmpick.patch(model) if way == "patch" else gemmpick.enable()
    if way == "compiled":
        experts_of(model).compile(backend="aot_eager", fullgraph=True)
    assert_near(gradients(model), wanted)
    assert gemms_that_ran().keys() == set(GEMMS)


def test_less_is_kept_for_the_backward_than_transformers_keeps(model):
    def kept_bytes():
        saved = []
        with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
            experts(x, ids, weights)
        sizes = {each.data_ptr(): each.untyped_storage().nbytes() for each in saved}
        return sum(sizes.values()) - sum(each.nbytes for each in experts.parameters())

    experts, x = experts_of(model), torch.randn(64, 32, device=DEVICE).half().requires_grad_()
    model.config._experts_implementation = "grouped_mm"
    weights, ids = x[:, :4].topk(2)
    theirs = kept_bytes()
    select_training()
    gemmpick.patch(experts)
    assert x.nbytes < kept_bytes() < 0.6 * theirs


def test_lora_on_the_experts(model):
    peft = pytest.importorskip("peft", minversion="0.21")
    targets = ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]
    config = peft.LoraConfig(
        r=2, target_modules=[], target_parameters=targets, init_lora_weights=False
    )
    wanted = gradients(model := peft.get_peft_model(model, config))
    select_training()
    select("low_rank_update", UPDATE)
    gemmpick.enable()
    for _ in range(2):  # peft gives the layer a new class for each call
        assert_near(gradients(model), wanted)
        updates = (x for x in gemmpick.coverage() if x.problem.operation == "low_rank_update")
        assert {str(row.instance) for row in updates} == {UPDATE}
        assert gemms_that_ran().keys() == set(GEMMS) - {"gate_up_input"}  # its input is frozen


def test_transformers_runs_a_layer_where_torch_is_every_pick(model):
    wanted = gradients(model)
    select("experts_training", "torch", GATED)
    gemmpick.patch(experts_of(model))
    same(gradients(model), wanted)
    reason = "transformers runs it: the call needs gradients, and torch is every GEMM's pick"
    assert {row.reason for row in gemmpick.coverage()} == {reason}
