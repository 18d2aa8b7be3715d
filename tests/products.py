"""Tensors for the kernel tests, and the answer that they must give."""

import torch

from tests.conftest import HAS_GPU

DEVICE = "cuda" if HAS_GPU else "cpu"
FP8 = torch.float8_e4m3fn


def matrix(rows, columns, order="r", dtype=torch.float16, batch=(), pad=0):
    """Small integers, so that every product is exact. NaN lies between the rows."""
    outer, inner = (rows, columns) if order == "r" else (columns, rows)
    memory = torch.full((*batch, outer, inner + pad), torch.nan, device=DEVICE)
    memory[..., :inner].random_(-2, 3)
    view = memory.to(dtype)[..., :inner]
    return view if order == "r" else view.mT


def operands(m, n, k, layout="rc", dtype=torch.float16, batch=(), pad=0):
    return matrix(m, k, layout[0], dtype, batch, pad), matrix(k, n, layout[1], dtype, batch, pad)


def exact(a, b, bias=None):
    product = a.double() @ b.double()
    return (product if bias is None else product + bias.double()).to(a.dtype)
