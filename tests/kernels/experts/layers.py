"""Small layers of experts, and what they must give, worked out pair by pair in float64."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from triton.runtime import interpreter

from tests.products import DEVICE, FP8

ACTIVATIONS = {
    "silu": F.silu,
    "gelu": F.gelu,
    "gelu_tanh": lambda gate: F.gelu(gate, approximate="tanh"),
    "relu": F.relu,
}


@pytest.fixture(autouse=True)
def exact_fp8(monkeypatch):
    """The interpreter's own conversions to and from fp8 round wrongly, and lose subnormals."""
    original, language = interpreter._convert_float, interpreter.tl

    def convert(values, source, target, rounding):
        if (source, target) == (language.float32, language.float8e4nv):
            return torch.from_numpy(np.array(values)).to(FP8).view(torch.uint8).numpy()
        if source == language.float8e4nv:
            wide = torch.from_numpy(np.array(values)).view(FP8).float().numpy()
            return wide.astype(interpreter._get_np_dtype(target))
        return original(values, source, target, rounding)

    monkeypatch.setattr(interpreter, "_convert_float", convert)
    torch.manual_seed(0)


def layer(tokens, top_k=2, experts=4, hidden=24, inner=40, dtype=torch.float16):
    """The keywords of `gemmpick.experts`."""
    made = {
        "x": torch.randn(tokens, hidden).to(torch.float16 if dtype == FP8 else dtype),
        "expert_ids": torch.rand(tokens, experts).topk(top_k).indices,
        "expert_weights": torch.rand(tokens, top_k),
    }
    for name, rows, k in (("gate_up", 2 * inner, hidden), ("down", hidden, inner)):
        made[name] = (torch.randn(experts, rows, k) * (1 if dtype == FP8 else k**-0.5)).to(dtype)
        if dtype == FP8:
            blocks = experts, -(-rows // 128), -(-k // 128)
            made[f"{name}_scale"] = 2 ** torch.empty(blocks).uniform_(-1, 1) * k**-0.5
    return {name: tensor.to(DEVICE) for name, tensor in made.items()}


def _product(row, matrices, scales, expert):
    matrix = matrices[expert].double()
    if scales is None:
        return matrix @ row
    rows, columns = (torch.arange(side, device=row.device) // 128 for side in matrix.shape)
    sized = [(block, block.abs().max().clamp(min=1e-30) / 448) for block in row.split(128)]
    row = torch.cat([(block / scale).to(FP8).double() * scale for block, scale in sized])
    return (matrix * scales[expert][rows[:, None], columns]) @ row


def expected(
    x, gate_up, down, expert_ids, expert_weights,
    gate_up_scale=None, down_scale=None, activation="silu",
):  # fmt: skip
    out = torch.zeros_like(x, dtype=torch.float64)
    for token, ids in enumerate(expert_ids.tolist()):
        for choice, expert in enumerate(ids):
            if 0 <= expert < len(down):
                gate, up = _product(x[token].double(), gate_up, gate_up_scale, expert).chunk(2)
                row = _product(ACTIVATIONS[activation](gate) * up, down, down_scale, expert)
                out[token] += expert_weights[token, choice].double() * row
    return out


def assert_right(result, given):
    """Token by token. In fp8, a value on or beside a tie may round the other way.

    That moves it by up to an eighth, and fewer than one token in a hundred by over 3%.
    """
    wanted = expected(**given)
    assert result.shape == wanted.shape and result.dtype == given["x"].dtype
    slack = 4 * torch.finfo(result.dtype).eps + 0.03 * ("down_scale" in given)
    errors, sizes = (result - wanted).norm(dim=1), wanted.norm(dim=1)
    beyond = ~(errors <= slack * sizes)
    assert beyond.sum() <= ("down_scale" in given) * len(wanted) // 100, errors / sizes
    assert (errors <= 2 * slack * sizes).all(), errors / sizes
