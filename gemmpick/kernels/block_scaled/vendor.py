"""torch's block-scaled product, for operands in any strides."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from gemmpick.core.dtypes import FULL_ALIGNMENT
from gemmpick.kernels.block_scaled.problem import BLOCK, LARGEST, LEAST_SCALE, TORCH_MULTIPLE
from gemmpick.kernels.common.rounding import ceil_div, round_up

_RECIPE_A, _RECIPE_B = [F.ScalingType.BlockWise1x128.value], [F.ScalingType.BlockWise128x128.value]


@cache
def has_kernel(device: torch.device) -> bool:
    """cuBLAS has block scales from CUDA 12.9, and only on Hopper."""
    if device.type != "cuda" or not torch.version.cuda:
        return False
    version = tuple(map(int, torch.version.cuda.split(".")))
    return version >= (12, 9) and torch.cuda.get_device_capability(device)[0] == 9


def takes_as_they_are(a: Tensor, b: Tensor, scale_a: Tensor, scale_b: Tensor) -> bool:
    """Whether `torch._scaled_mm` needs no copy of these, whose shapes are right."""
    (m, k), n, blocks = a.shape, b.shape[1], scale_a.shape[1]
    strides = a.stride(), b.stride(), scale_a.stride(), scale_b.stride()
    return (
        strides == ((k, 1), (1, k), (1, m), (1, blocks))
        and not (m % TORCH_MULTIPLE or blocks % TORCH_MULTIPLE or n % 16 or k % 16)
        and not any(x.data_ptr() % FULL_ALIGNMENT for x in (a, b, scale_a, scale_b))
        and has_kernel(a.device)
    )


def torch_product(
    a: Tensor, b: Tensor, c: Tensor, bias: Tensor | None, scale_a: Tensor, scale_b: Tensor
) -> None:
    """Writes `c`, which is contiguous. Copies what torch's kernel does not take as it is."""
    (m, k), n = a.shape, b.shape[1]
    if not (m and n and k and has_kernel(a.device)) or n % 16 or k % 16:
        c.copy_(plain_product(a, b, bias, scale_a, scale_b))
        return
    rows, blocks = round_up(m, TORCH_MULTIPLE), ceil_div(k, BLOCK)
    padded_blocks = round_up(blocks, TORCH_MULTIPLE)
    operands = (
        _packed(a, rows, k),
        _packed(b.t(), n, k).t(),
        _packed(scale_a.t(), blocks, rows).t(),
        _packed(scale_b.t(), ceil_div(n, BLOCK), padded_blocks).t(),
    )
    out = c if rows == m else c.new_empty(rows, n)
    is_fused = bias is not None and c.itemsize == 2  # torch takes no bias for a float32 output
    fused = _packed(bias[None], 1, n)[0] if bias is not None and is_fused else None
    if blocks == padded_blocks:
        torch._scaled_mm(*operands, fused, out_dtype=c.dtype, out=out)
    else:  # `_scaled_mm` takes only unpadded scales of B, and cuBLAS misreads them
        a, b, of_a, of_b = operands
        torch._scaled_mm_v2(
            a, b, [of_a], _RECIPE_A, [], [of_b], _RECIPE_B, [], fused, c.dtype, out=out
        )
    if out is not c:
        c.copy_(out[:m])
    if bias is not None and not is_fused:
        c += bias


def _packed(matrix: Tensor, rows: int, columns: int) -> Tensor:
    """Row-major and aligned, with zeros up to this shape."""
    if matrix.shape == (rows, columns):
        if matrix.is_contiguous() and matrix.data_ptr() % FULL_ALIGNMENT == 0:
            return matrix.as_strided((rows, columns), (columns, 1))  # even where a side is 1
        return matrix.new_empty(rows, columns).copy_(matrix)
    padded = matrix.new_zeros(rows, columns)
    padded[: matrix.shape[0], : matrix.shape[1]] = matrix
    return padded


def plain_product(
    a: Tensor, b: Tensor, bias: Tensor | None, scale_a: Tensor, scale_b: Tensor
) -> Tensor:
    """The product in float32, with ordinary torch operations, so it runs on any device."""
    a, b = dequantised(a, b, scale_a, scale_b)
    with torch.autocast(a.device.type, enabled=False):
        return a @ b if bias is None else torch.addmm(bias.float(), a, b)


def quantised(x: Tensor) -> tuple[Tensor, Tensor]:
    """A matrix in fp8, and a scale for each 1x128 block that makes its largest value fp8's."""
    m, k = x.shape
    blocks = F.pad(x.float(), (0, -k % BLOCK)).view(m, ceil_div(k, BLOCK), BLOCK)
    scales = (blocks.abs().amax(2) * (1 / LARGEST)).clamp(min=LEAST_SCALE)
    fitted = blocks * scales.reciprocal()[..., None]
    return fitted.flatten(1)[:, :k].to(torch.float8_e4m3fn), scales


def dequantised(a: Tensor, b: Tensor, scale_a: Tensor, scale_b: Tensor) -> tuple[Tensor, Tensor]:
    k, n = b.shape
    of_a = scale_a.repeat_interleave(BLOCK, 1)[:, :k]
    of_b = scale_b.t().repeat_interleave(BLOCK, 0).repeat_interleave(BLOCK, 1)[:n, :k]
    return a.float().mul_(of_a), b.t().float().mul_(of_b).t()
