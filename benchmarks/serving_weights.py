"""Random weights for vLLM's layers, which keep activations near 1.

vLLM's own dummy weights lie within 0.001, so in fp8 they are nearly all zero, and a GPU multiplies
zeros at a higher clock than real weights.
"""

import zlib

import torch
from torch import nn

FP8_SPREAD = 64  # the standard deviation of an fp8 weight, before its scale
FP8_MAX = 448
ROUTERS = ".gate.weight", ".router.weight"


@torch.no_grad()
def fill(model: nn.Module) -> None:
    """Each parameter is seeded by its name, so that every process builds the same model."""
    parameters = dict(model.named_parameters())
    for name, parameter in parameters.items():
        tensor, last = parameter.data, name.rpartition(".")[2]
        generator = torch.Generator(tensor.device).manual_seed(zlib.crc32(name.encode()))
        if "weight_scale" in last:
            depth = parameters[name[: name.rindex("_scale")]].shape[-1]
            tensor.uniform_(0.8, 1.2, generator=generator).mul_(depth**-0.5 / FP8_SPREAD)
        elif "input_scale" in last:
            tensor.fill_(16 / FP8_MAX)
        elif last.endswith("bias"):
            tensor.normal_(0, 0.2, generator=generator)
        elif tensor.dim() < 2:
            tensor.fill_(1)
        elif tensor.dtype == torch.float8_e4m3fn:
            values = torch.empty_like(tensor, dtype=torch.bfloat16)
            values.normal_(0, FP8_SPREAD, generator=generator)
            tensor.copy_(values.clamp_(-FP8_MAX, FP8_MAX))
        else:
            spread = 1 if "embed" in name else tensor.shape[-1] ** -0.5
            tensor.normal_(0, spread, generator=generator)


@torch.no_grad()
def sharpen(model: nn.Module) -> None:
    """Change filled weights so that the logits show a layer's errors, and nothing else does.

    The embedding shrinks, so the layers make most of each logit. Rounding can no longer change a
    token's experts: the router reads only the first columns, no layer writes to those, and the
    embedding holds well separated values there.
    """
    tensors = {name: parameter.data for name, parameter in model.named_parameters()}
    routers = [x for name, x in tensors.items() if name.endswith(ROUTERS)]
    experts = len(routers[0]) if routers else 0
    for router in routers:
        router.zero_().diagonal().fill_(1)
    for name, tensor in tensors.items():
        if name.endswith(("o_proj.weight", "down_proj.weight", "w2_weight")):
            tensor.view(torch.uint8)[..., :experts, :] = 0
        elif name.endswith(("o_proj.bias", "w2_bias", "router.bias")):
            tensor[..., :experts] = 0
        elif "embed" in name:
            ranks = tensor[:, :experts].argsort(dim=1, stable=True)
            tensor[:, :experts] = ranks * (4 / max(1, experts)) - 2
            tensor /= 4
