"""The casts that torch's autocast makes before a product."""

import torch
from torch import Tensor


def autocast_dtype(device: torch.device, dtype: torch.dtype) -> torch.dtype:
    eligible = dtype.is_floating_point and dtype != torch.float64 and device.type in ("cuda", "cpu")
    if eligible and torch.is_autocast_enabled(device.type):
        return torch.get_autocast_dtype(device.type)
    return dtype


def autocast(tensor: Tensor | None) -> Tensor | None:
    if tensor is None or (dtype := autocast_dtype(tensor.device, tensor.dtype)) == tensor.dtype:
        return tensor
    if isinstance(tensor, torch.nn.Parameter) and not torch.compiler.is_compiling():
        # On CUDA, autocast covers einsum, so this identity reaches torch's cache of cast weights.
        tensor = torch.einsum("...", tensor)
    return tensor.to(dtype)
