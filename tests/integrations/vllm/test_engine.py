"""The real engine's logits with and without the switch, on one layer of each form that is served.

All the engines of the selected tests start side by side, so run this file without xdist.
"""

import time
from importlib.util import find_spec

import numpy as np
import pytest

from benchmarks.serving_models import LLAMA, QWEN, QWEN_MOE, engine_arguments, gib_of, quantised
from benchmarks.serving_report import differences
from benchmarks.serving_schedule import Job, Schedule, free_gib
from gemmpick.core.key import DENSE

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not find_spec("vllm"), reason="needs vLLM")]

VOCABULARY = 8000
SMALL = {"num_hidden_layers": 1, "vocab_size": VOCABULARY, "sharpened": True}
# With four experts to a token, the loss of any one shows.
EXPERTS = QWEN_MOE | {"num_experts_per_tok": 4}
SHARED_EXPERT = EXPERTS | {
    "architectures": ["Qwen2MoeForCausalLM"],
    "model_type": "qwen2_moe",
    "num_attention_heads": 16,
    "num_experts": 60,
    "moe_intermediate_size": 1408,
    "shared_expert_intermediate_size": 5632,
}
GPT_OSS = {key: QWEN[key] for key in ("dtype", "tie_word_embeddings")} | {
    "architectures": ["GptOssForCausalLM"],
    "model_type": "gpt_oss",
    "hidden_size": 2880,
    "intermediate_size": 2880,
    "head_dim": 64,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "num_local_experts": 32,
    "num_experts_per_tok": 4,
}
# Each model, and the operation that must run on gemmpick's kernels in it.
FORMS = {
    "16-bit": (QWEN, DENSE),
    "fp8-tensor": (quantised(LLAMA, "tensor"), "vllm_scaled_mm"),
    "fp8-channel": (quantised(LLAMA, "channel"), "vllm_scaled_mm"),
    "fp8-block": (quantised(QWEN, "block"), "vllm_block_scaled_mm"),
    "experts-16-bit": (EXPERTS, "vllm_experts"),
    "experts-fp8-block": (quantised(EXPERTS, "block"), "vllm_experts"),
    "experts-fp8-channel": (quantised(EXPERTS, "channel"), "vllm_experts"),
    "experts-shared": (SHARED_EXPERT, "vllm_experts"),
    "experts-gpt-oss": (GPT_OSS, "vllm_experts"),
    "core-process": (quantised(LLAMA, "channel"), "vllm_scaled_mm"),
}
# A last bit that differs before a rounding to fp8 can move that value by 12%, and a layer rounds
# four times. A scale from the wrong row or block is off by 16% in each product.
BOUND_16_BIT, BOUND_FP8 = 0.02, 0.09


def jobs_of(form):
    config = FORMS[form][0] | SMALL
    needs = gib_of(config), engine_arguments(config)
    manner = {"is_timed": False, "has_core_process": form == "core-process"}
    return [Job(form, config, side, ["logits"], *needs, **manner) for side in ("on", "off")]


@pytest.fixture(scope="module")
def records(request, tmp_path_factory):
    mine = [item for item in request.session.items if item.path == request.path]
    jobs = [job for item in mine for job in jobs_of(item.callspec.params["form"])]
    schedule = Schedule(jobs, tmp_path_factory.mktemp("engines"), free_gib())
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GEMMPICK_STRICT", "1")
        found = list(schedule.run(deadline=time.monotonic() + 420))
    return {(each["model"], each["side"], each["part"]): each for each in found}


@pytest.mark.parametrize("form", FORMS)
def test_the_switch_runs_our_kernels_and_keeps_every_row_of_logits(records, form):
    config, operation = FORMS[form]
    for side in "off", "on":
        if (end := records[form, side, "end"])["failed"]:
            pytest.fail(f"The engine that is {side} failed:\n{end['log'][-3000:]}", pytrace=False)
    ours, theirs = (records[form, side, "logits"]["file"] for side in ("on", "off"))
    bound = BOUND_FP8 if "quantization_config" in config else BOUND_16_BIT
    worst = {step: round(x["worst"], 4) for step, x in differences(ours, theirs).items()}
    print(form, worst)
    assert len(worst) >= 2 and max(worst.values()) < bound
    first, second = np.load(theirs)["decode_1"][:2]
    assert np.linalg.norm(first - second) > 0.5 * np.linalg.norm(first), "all rows are alike"

    assert not records[form, "off", "engine"]["coverage"]
    coverage = records[form, "on", "engine"]["coverage"]
    layers = [row for row in coverage if row["operation"] == operation and row["n"] != VOCABULARY]
    assert any(row["instance"] for row in layers), {row["reason"] for row in layers}
