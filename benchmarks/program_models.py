"""The models that the runtime's benchmarks run: real classes and widths, with random weights.

With no GPU they are tiny, and a run only shows that the script works.
"""

from typing import Any

import torch
import transformers
from torch import Tensor, nn

CUDA = torch.cuda.is_available()
DEVICE = "cuda" if CUDA else "cpu"
LAYERS = 4 if CUDA else 1  # of the large decoders
FP8 = torch.float8_e4m3fn

_HEADS = {"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128}
_CONFIGS: dict[str, tuple[str, dict[str, Any]]] = {
    "Llama-3-8B": (
        "llama",
        {"hidden_size": 4096, "intermediate_size": 14336, "vocab_size": 128256, **_HEADS},
    ),
    "Qwen3-8B": (
        "qwen3",
        {"hidden_size": 4096, "intermediate_size": 12288, "vocab_size": 151936, **_HEADS},
    ),
    "Qwen3-30B-A3B": (
        "qwen3_moe",
        _HEADS
        | {"hidden_size": 2048, "vocab_size": 151936, "num_key_value_heads": 4}
        | {"moe_intermediate_size": 768, "num_experts": 128, "num_experts_per_tok": 8},
    ),
}
_TINY = {"hidden_size": 128, "intermediate_size": 128, "moe_intermediate_size": 16}
_TINY |= {"vocab_size": 1024, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 64}


def made(auto: Any, config: Any, dtype: torch.dtype = torch.bfloat16) -> Any:
    torch.manual_seed(0)
    with torch.device(DEVICE):
        return auto.from_config(config, dtype=dtype).eval()


def decoder(name: str, layers: int = LAYERS) -> Any:
    if name == "GPT-2":
        config = transformers.GPT2Config(**({} if CUDA else {"n_layer": 1, "n_embd": 48}))
    else:
        kind, sizes = _CONFIGS[name]
        sizes = sizes if CUDA else sizes | _TINY
        config = transformers.AutoConfig.for_model(kind, num_hidden_layers=layers, **sizes)
    return made(transformers.AutoModelForCausalLM, config)


def encoder(kind: str, auto: Any, dtype: torch.dtype = torch.bfloat16) -> Any:
    """BERT-base or ViT-B/16."""
    sizes = {} if CUDA else {"hidden_size": 48, "intermediate_size": 48, "num_hidden_layers": 1}
    return made(auto, transformers.AutoConfig.for_model(kind, **sizes), dtype)


class ScaledLinear(nn.Module):
    """fp8 on `torch._scaled_mm`, with a scale for each row of the weight and of the input."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        scale = layer.weight.detach().float().abs().amax(1, keepdim=True) / torch.finfo(FP8).max
        self.register_buffer("weight", (layer.weight.detach() / scale).to(FP8))
        self.scale, self.ones = scale.view(1, -1), scale.new_ones(4096, 1)

    def forward(self, x: Tensor) -> Tensor:
        rows = x.flatten(0, -2).to(FP8)
        ones = self.ones[: len(rows)]
        out = torch._scaled_mm(rows, self.weight.t(), ones, self.scale, out_dtype=x.dtype)
        return out.view(*x.shape[:-1], -1)


def block_scaled(layer: nn.Linear) -> nn.Module:
    """transformers' layer for fp8 checkpoints."""
    from transformers.integrations.finegrained_fp8 import FP8Linear

    with torch.device(DEVICE):
        made = FP8Linear(layer.in_features, layer.out_features, block_size=(128, 128))
    made.weight.data = (layer.weight.detach() * 64).to(FP8)
    made.weight_scale_inv.data.fill_(1 / 64)
    return made


def quantised(model: Any, convert: Any = ScaledLinear) -> Any:
    """The output layer stays in bfloat16, as is usual."""
    for parent in list(model.model.layers.modules()):
        for name, layer in list(parent.named_children()):
            if isinstance(layer, nn.Linear):
                setattr(parent, name, convert(layer))
    return model
