"""Block-scaled operands whose product is exact, and that product."""

import torch

from gemmpick.kernels.block_scaled.space import SPACE
from gemmpick.kernels.common.rounding import ceil_div
from tests.conftest import HAS_GPU
from tests.products import DEVICE, FP8, operands

OURS = SPACE.instances()[1:]
OUT = torch.bfloat16 if HAS_GPU else torch.float16  # the interpreter has no bfloat16


def _path(instance):
    params = instance.params
    return instance.family, "swap" in params, params["block_k"], params["block_n"] > 128


# A card runs every instance, and the slow interpreter one for each path through the kernel.
TRIED = OURS if HAS_GPU else tuple({_path(each): each for each in reversed(OURS)}.values())

STRIDES = {
    "column-major": lambda x: x.t().contiguous().t(),
    "row-major": lambda x: x,
    "padded with NaN": lambda x: torch.stack((x * torch.nan, x, x * torch.nan), -1)[..., 1],
    "shared by rows": lambda x: x[:1].expand_as(x),
}


def scales(rows, columns, strides="column-major"):
    return STRIDES[strides](2.0 ** torch.randint(-1, 2, (rows, columns), device=DEVICE))


def scaled(m, n, k, strides="column-major", pad=0):
    """a, b, scale_a and scale_b."""
    blocks = ceil_div(k, 128)
    both = scales(m, blocks, strides), scales(blocks, ceil_div(n, 128), strides)
    return *operands(m, n, k, dtype=FP8, pad=pad), *both


def expected(a, b, scale_a, scale_b, bias=None, dtype=OUT):
    k, n = (torch.arange(side, device=DEVICE) // 128 for side in b.shape)
    product = (a.double() * scale_a[:, k]) @ (b.double() * scale_b[k][:, n])
    return (product if bias is None else product + bias).to(dtype)


def rows_for(instance):
    """An odd count that the instance takes, which ends in the second half of a tile."""
    return instance.params["block_m"] * 3 // 4 + 1
