"""Small layers of experts, and what they must give, worked out pair by pair in float64."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from triton.runtime import interpreter

from gemmpick.kernels.experts.problem import GEMMS
from tests.products import DEVICE, FP8

ACTIVATIONS = {
    "silu": F.silu,
    "gelu": F.gelu,
    "gelu_tanh": lambda gate: F.gelu(gate, approximate="tanh"),
    "relu": F.relu,
}
# Relative. The row between the two GEMMs is rounded to 16 bits first, and so is its largest value.
_BESIDE_A_TIE = 2**-8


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


def layer(tokens, top_k=2, experts=4, hidden=24, inner=40, dtype=torch.float16, by_channel=False):
    """The keywords of `gemmpick.experts`."""
    made = {
        "x": torch.randn(tokens, hidden).to(torch.float16 if dtype == FP8 else dtype),
        "expert_ids": torch.rand(tokens, experts).topk(top_k).indices,
        "expert_weights": torch.rand(tokens, top_k),
    }
    for name, rows, k in (("gate_up", 2 * inner, hidden), ("down", hidden, inner)):
        made[name] = (torch.randn(experts, rows, k) * (1 if dtype == FP8 else k**-0.5)).to(dtype)
        if dtype == FP8:
            blocks = (experts, rows, 1) if by_channel else (experts, -(-rows // 128), -(-k // 128))
            made[f"{name}_scale"] = 2 ** torch.empty(blocks).uniform_(-1, 1) * k**-0.5
    return {name: tensor.to(DEVICE) for name, tensor in made.items()}


def with_gpt_oss_form(given):
    """The limit is low enough to clamp a good share of both halves."""
    biases = {
        f"{name}_bias": torch.randn(given[name].shape[:2]).to(given["x"])
        for name in ("gate_up", "down")
    }
    form = {"activation": "clamped_swiglu", "interleaved": True, "alpha": 1.3, "limit": 0.9}
    return given | biases | form


def _is_by_channel(given):
    return given["gate_up_scale"].shape[1] == given["gate_up"].shape[1]


def _rounded(row, given, nudge=1):
    """To fp8 and back, by the row or by 128 values, in float32 as in the kernels."""
    if "down_scale" not in given:
        return row.double()
    blocks = row.float().split(len(row) if _is_by_channel(given) else 128)
    sized = [(block, block.abs().max().clamp(min=1e-30) * (1 / 448)) for block in blocks]
    return torch.cat([(nudge * x * (1 / scale)).to(FP8).double() * scale for x, scale in sized])


def _matrix(matrices, scales, expert):
    matrix = matrices[expert].double()
    if scales is None:
        return matrix
    if scales.shape[1] == len(matrix):
        return matrix * scales[expert]
    rows, columns = (torch.arange(side, device=matrix.device) // 128 for side in matrix.shape)
    return matrix * scales[expert][rows[:, None], columns]


def _gated(sums, activation="silu", interleaved=False, alpha=1.702, limit=7.0, **_):
    gate, up = sums.view(-1, 2).T if interleaved else sums.chunk(2)
    if activation != "clamped_swiglu":
        return ACTIVATIONS[activation](gate) * up
    return F.silu(alpha * gate.clamp(max=limit)) / alpha * (1 + F.hardtanh(up, -limit, limit))


def _choices(token, given):
    """For each expert of the token: its weighted second matrix and bias, and the row between."""
    row, ids = _rounded(given["x"][token], given), given["expert_ids"][token].tolist()
    for expert, weight in zip(ids, given["expert_weights"][token].double(), strict=True):
        if 0 <= expert < len(given["down"]):
            first, second = (_matrix(given[x], given.get(f"{x}_scale"), expert) for x in GEMMS)
            biases = [given[f"{x}_bias"][expert] if f"{x}_bias" in given else 0 for x in GEMMS]
            yield weight * second, weight * biases[1], _gated(first @ row + biases[0], **given)


def expected(**given):
    out = torch.zeros_like(given["x"], dtype=torch.float64)
    for token, total in enumerate(out):
        for matrix, bias, inner in _choices(token, given):
            total += matrix @ _rounded(inner, given) + bias
    return out


def _unexplained_by_ties(error, token, given):
    """What is left of the error once values beside a tie of fp8 may round to their other side."""
    moves = []
    for matrix, _, inner in _choices(token, given):
        for nudge in (1 - _BESIDE_A_TIE, 1 + _BESIDE_A_TIE):
            steps = _rounded(inner, given, nudge) - _rounded(inner, given)
            moves += (matrix * steps).T[steps != 0]
    for move in sorted(moves, key=torch.norm, reverse=True):
        error = min(error, error - move, key=torch.norm)
    return error


def assert_right(result, given):
    """Token by token. In fp8, a token may be off by over 3% only through ties in its rounding."""
    wanted, is_fp8 = expected(**given), "down_scale" in given
    assert result.shape == wanted.shape and result.dtype == given["x"].dtype
    errors, sizes = result - wanted, wanted.norm(dim=1)
    allowed = (4 * torch.finfo(result.dtype).eps + 0.03 * is_fp8) * sizes
    if is_fp8:
        for token in (errors.norm(dim=1) > allowed).nonzero()[:, 0].tolist():
            errors[token] = _unexplained_by_ties(errors[token], token, given)
    assert (errors.norm(dim=1) <= allowed).all(), errors.norm(dim=1) / sizes
