"""`patch` on transformers' `FP8Linear`."""

import pytest
import torch
from transformers import Qwen3Config, Qwen3ForCausalLM
from transformers.integrations import finegrained_fp8
from transformers.integrations.finegrained_fp8 import FP8Linear

import gemmpick
from gemmpick.kernels import operation_named
from gemmpick.kernels.block_scaled.problem import key_of
from gemmpick.kernels.block_scaled.vendor import plain_product, quantised
from gemmpick.runtime import router
from gemmpick.workloads import read_workload
from tests.kernels.block_scaled.cases import OUT, scaled, scales
from tests.products import DEVICE, FP8, matrix
from tests.runtime.picks import ran, select

FEW_ROWS = "block_scaled_mm_swapped_16x64x256_s3_w4_swap"  # up to 64
FORWARD = FP8Linear.forward


@pytest.fixture(autouse=True)
def transformers_calls(monkeypatch):
    """transformers' own kernel has to be downloaded, so the same arithmetic stands in for it."""
    calls = []

    def fp8_linear(input, weight, weight_scale_inv, block_size=None, bias=None, *_, **__):
        calls.append(input)
        if block_size != (128, 128):
            return input.new_zeros(*input.shape[:-1], len(weight))
        a, of_a = quantised(input.flatten(0, -2))
        result = plain_product(a, weight.t(), bias, of_a, weight_scale_inv.t())
        return result.to(input.dtype).view(*input.shape[:-1], -1)

    monkeypatch.setattr(finegrained_fp8, "fp8_linear", fp8_linear)
    with torch.no_grad():
        yield calls
    FP8Linear.forward = FORWARD
    if "_gemmpick" in vars(FP8Linear):
        del FP8Linear._gemmpick


def fp8_layer(k=256, n=144, block_size=(128, 128), **options):
    layer = FP8Linear(k, n, block_size, **options).to(DEVICE)
    layer.weight.data = matrix(n, k, dtype=FP8)
    if block_size:
        layer.weight_scale_inv.data = scales(*layer.weight_scale_inv.shape, "row-major") / 32
    if layer.bias is not None:
        layer.bias.data = matrix(1, n, dtype=OUT)[0]
    return layer


def activations(*shape):
    """Each block's scale is a power of two, so every way to quantise them is exact."""
    x = matrix(*shape[-2:], dtype=OUT, batch=shape[:-2])
    x[..., ::128] = 7
    return x


@pytest.mark.parametrize("bias", [None, OUT, torch.float32], ids=str)
def test_a_patched_layer_gives_transformers_values(bias, transformers_calls):
    select("block_scaled_mm", FEW_ROWS)
    layer = fp8_layer(has_bias=bool(bias))
    if bias:
        layer.bias.data = layer.bias.to(bias)
    inputs = activations(2, 3, 256), activations(5, 512)[:, :256], activations(67, 256)
    expected = [layer(x) for x in inputs]
    assert gemmpick.patch(layer) == 1
    torch.testing.assert_close([layer(x) for x in inputs], expected, atol=0.02, rtol=2**-7)
    assert ran() == {FEW_ROWS: 2, None: 1} and len(transformers_calls) == 3
    assert gemmpick.unpatch(layer) == 1
    layer(inputs[0])
    assert not ran() and len(transformers_calls) == 4


@pytest.mark.parametrize(
    ("reason", "options"),
    [
        ("no selector", {}),
        ("static", {"activation_scheme": "static"}),
        ("128x128", {"block_size": (64, 64)}),
        ("128x128", {"block_size": None}),
        ("gradient", {}),
    ],
)
def test_other_forms_stay_with_transformers(reason, options, transformers_calls):
    if reason != "no selector":
        select("block_scaled_mm", FEW_ROWS)
    gemmpick.patch(layer := fp8_layer(**options))
    with torch.set_grad_enabled(reason == "gradient"):
        layer(activations(3, 256).requires_grad_())
    [row] = [x for x in gemmpick.coverage() if x.problem == key_of(3, 144, 256, OUT)]
    assert len(transformers_calls) == 1 and row.instance is None and reason in row.reason


def test_with_no_selector_a_patched_layer_skips_our_code_until_there_is_one(transformers_calls):
    gemmpick.patch(layer := fp8_layer())
    x = activations(3, 256)
    for counted in (1, 2):  # after each report, one more call is counted
        assert torch.equal(layer(x), layer(x))
        [row] = [each for each in gemmpick.coverage() if each.problem == key_of(3, 144, 256, OUT)]
        assert row.calls == counted and "first call" in row.reason
    layer(x)
    select("block_scaled_mm", FEW_ROWS)
    layer(x)
    assert ran()[FEW_ROWS] == 1 and len(transformers_calls) == 5


def test_a_layer_that_skips_our_code_is_still_recorded(tmp_path):
    gemmpick.patch(layer := fp8_layer())
    layer(x := activations(3, 256))
    with gemmpick.record(path := tmp_path / "gemms.csv"):
        layer(x)
        layer(x)
    [recorded] = [each for each in read_workload([path]).entries if each.problem.key_names]
    assert (recorded.problem, recorded.count) == (key_of(3, 144, 256, OUT), 2)


@pytest.mark.parametrize("is_served", [False, True])
def test_compiled(is_served):
    if is_served:
        select("block_scaled_mm", FEW_ROWS)
    layer, x = fp8_layer(has_bias=True), activations(2, 3, 256)
    expected = layer(x)
    gemmpick.patch(layer)
    torch.testing.assert_close(
        torch.compile(layer, backend="aot_eager", fullgraph=True)(x), expected
    )
    assert ran()[FEW_ROWS] == is_served


def test_warm_up_prepares_the_block_scaled_problem_and_no_other():
    select("block_scaled_mm", FEW_ROWS)
    model = torch.nn.Sequential(torch.nn.LayerNorm(256, device=DEVICE, dtype=OUT), fp8_layer())
    gemmpick.patch(model)
    assert gemmpick.warm_up(model) == 2  # the product and the quantiser
    assert [weight for weight, _ in router.warmed] == [key_of(0, 144, 256, OUT)]
    model(activations(3, 256))
    assert ran() == {FEW_ROWS: 1}


def test_a_small_qwen3_keeps_its_logits(transformers_calls):
    select("block_scaled_mm", FEW_ROWS)
    torch.manual_seed(0)
    sizes = {"hidden_size": 128, "intermediate_size": 256, "head_dim": 64, "vocab_size": 32}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1, "num_hidden_layers": 1}
    model = Qwen3ForCausalLM(Qwen3Config(**sizes, **heads)).to(DEVICE, OUT).eval()
    for name, layer in list(model.model.named_modules()):
        if isinstance(layer, torch.nn.Linear):
            model.model.set_submodule(name, fp8_layer(layer.in_features, layer.out_features))
    tokens = torch.arange(5, device=DEVICE)[None]
    expected = model(tokens).logits
    assert gemmpick.patch(model) == 8
    logits = model(tokens).logits
    assert ran()[FEW_ROWS] == len(transformers_calls) == 7
    assert (logits - expected).norm() < 0.03 * expected.norm()


def test_a_recording_holds_every_operation_and_warms_them_up(tmp_path):
    """With no selector yet, as for a user who is about to tune."""
    gemmpick.patch(layer := fp8_layer())
    x, weights = activations(3, 256), matrix(256, 16, "c", OUT, (2,))
    with gemmpick.record(path := tmp_path / "gemms.csv"):
        for _ in range(2):
            layer(x)
        gemmpick.scaled_mm(*scaled(4, 32, 256), out_dtype=OUT)
        gemmpick.grouped_mm(x, weights, torch.tensor([1, 3], device=DEVICE).int())
        x @ weights[0]
    grouped = operation_named("grouped_mm").problem(rows=3, groups=2, n=16, k=256, dtype=OUT)
    workload = read_workload([path])
    assert {x.problem: x.count for x in workload.entries if x.problem.key_names} == {
        key_of(3, 144, 256, OUT): 2,
        key_of(4, 32, 256, OUT): 1,
        grouped: 1,
    }
    assert (3, 16, 256) in [each[:3] for each in workload.counts] and not workload.notes
    select("block_scaled_mm", FEW_ROWS)
    gemmpick.warm_up(path)
    assert {key_of(0, 32, 256, OUT), key_of(0, 144, 256, OUT)} <= {x[0] for x in router.warmed}
