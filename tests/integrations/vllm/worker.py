"""One of vLLM's workers, as far as building, loading and calling its layers needs one."""

import json
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from unittest import mock

import torch
from vllm import ModelRegistry
from vllm.config import VllmConfig, set_current_vllm_config
from vllm.distributed import parallel_state
from vllm.engine.arg_utils import EngineArgs
from vllm.forward_context import set_forward_context
from vllm.model_executor.model_loader import utils as loading
from vllm.model_executor.models.qwen3_moe import Qwen3MoeForCausalLM
from vllm.utils.torch_utils import set_default_torch_dtype
from vllm.v1.worker import workspace

from benchmarks.serving_models import QWEN_MOE, quantised
from benchmarks.serving_weights import fill
from tests.integrations.vllm import compiled_ops

# vLLM would otherwise inspect the class in a new process, which has no stand-in.
ModelRegistry.register_model("Qwen3MoeForCausalLM", Qwen3MoeForCausalLM)

TINY = QWEN_MOE | {
    "vocab_size": 512,
    "hidden_size": 256,
    "intermediate_size": 256,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 256,
}


@dataclass
class Group:
    """A group of processes of which only one exists, so a reduction gives that rank's own part."""

    world_size: int = 1
    rank_in_group: int = 0
    is_first_rank = is_last_rank = True
    device_group = cpu_group = device_communicator = None

    def all_reduce(self, tensor):
        return tensor


@dataclass
class Worker:
    config: VllmConfig
    calls = compiled_ops.calls

    @property
    def quant(self):
        return self.config.quant_config

    def load(self, layer):
        """Give a layer or a model random weights, and prepare them as vLLM does."""
        fill(layer)
        return self.process(layer)

    def process(self, layer):
        device = torch.device("cpu")
        loading.process_weights_after_loading(layer, self.config.model_config, device)
        return layer

    def run(self, layer, *arguments, **keywords):
        with torch.inference_mode(), set_forward_context(None, self.config):
            return layer(*arguments, **keywords)


@contextmanager
def started(folder, form=None, *, rank=0, model=None, **engine_arguments):
    config = quantised(TINY, form) | (model or {})
    (folder / "config.json").write_text(json.dumps(config), encoding="utf-8")
    defaults = {"skip_tokenizer_init": True, "max_model_len": 512, "max_num_batched_tokens": 512}
    config = EngineArgs(str(folder), **defaults | engine_arguments).create_engine_config()
    ranks = Group(config.parallel_config.tensor_parallel_size, rank)
    alone = dict.fromkeys(("_PP", "_DP", "_PCP", "_DCP"), Group())
    with ExitStack() as stack:
        stack.enter_context(mock.patch.multiple(parallel_state, _TP=ranks, _EP=ranks, **alone))
        stack.enter_context(set_current_vllm_config(config))
        stack.enter_context(set_default_torch_dtype(config.model_config.dtype))
        workspace.init_workspace_manager(torch.device("cpu"))
        stack.callback(workspace.reset_workspace_manager)
        compiled_ops.calls.clear()
        yield Worker(config)
