"""fp8 with TMA loads, on a weight that is in panels."""

import triton
import triton.language as tl

from gemmpick.kernels.device.split import split_plan
from gemmpick.kernels.device.tile import (
    await_inputs,
    load_bias,
    load_scales,
    locate,
    output_arguments,
    share_of_k,
    store,
    tile_arguments,
    tile_count,
)
from gemmpick.kernels.device.tma import fetch
from gemmpick.kernels.family import FP8, TMA_LOADS, Family, Params, instances, tiles
from gemmpick.kernels.panels import PANEL
from gemmpick.kernels.plan import Call, Launch, Matrix, Plan, Size
from gemmpick.problem import Gpu

# A step is one panel: with two products in a step, Triton waits for each before the next.
_SWAPPED = """
    16x64x128/5/4 16x64x128/10/4 16x128x128/4/4 16x128x128/10/8 16x256x128/6/8 32x64x128/8/4
    32x128x128/5/4 32x128x128/10/8 64x128x128/4/8
"""
_TILES = (
    tiles("64x64x128/4/4 64x128x128/4/4 128x128x128/3/8 128x128x128/6/8", tma=1)
    + tiles(_SWAPPED, tma=1, swap=1)
    + tiles("64x128x128/8/4", tma=1, split_k=64, fill=1)
    + tiles("16x64x128/10/4 32x64x128/8/4", tma=1, split_k=64, fill=2, swap=1)
)
_IN_PANELS = FP8._replace(variants=FP8.variants | {"preshuffled": (1, 1)})


@triton.jit
def panel_gemm(
    a: tl.tensor, b: tl.tensor, c: tl.tensor, c_row: tl.tensor, c_batch: tl.tensor, c_n: tl.tensor,
    bias: tl.tensor, bias_n: tl.tensor,
    scale_a: tl.tensor, scale_b: tl.tensor, scale_step: tl.tensor,
    m: tl.tensor, n: tl.tensor, k: tl.tensor,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, GROUP_M: tl.constexpr,
    SWAP: tl.constexpr, OVERLAP: tl.constexpr, PROMOTE: tl.constexpr,
) -> None:  # fmt: skip
    _, row, column = locate(tl.program_id(0), m, n, BLOCK_M, BLOCK_N, GROUP_M)
    begin, end = share_of_k(k, BLOCK_K)
    rows = row + tl.arange(0, BLOCK_M)
    columns = column + tl.arange(0, BLOCK_N)
    total = tl.zeros((BLOCK_N, BLOCK_M) if SWAP else (BLOCK_M, BLOCK_N), tl.float32)
    await_inputs(OVERLAP)
    row_scales = load_scales(scale_a, scale_step, rows, m)
    if SWAP:  # loading these early hides their latency, where there are registers to hold them
        column_scales = load_scales(scale_b, scale_step, columns, n)
        offsets = load_bias(bias, bias_n, columns)
    for panel in range(begin, end):
        of_a = fetch(a, 0, row, panel * BLOCK_K, True, not SWAP)
        of_b = fetch(b, panel, column, 0, True, SWAP)
        left = of_b if SWAP else of_a
        right = of_a if SWAP else of_b
        total = tl.dot(left, right, total, max_num_imprecise_acc=PROMOTE)
    if SWAP:
        total = tl.trans(total)
    else:
        column_scales = load_scales(scale_b, scale_step, columns, n)
        offsets = load_bias(bias, bias_n, columns)
    total = total * row_scales[:, None] * column_scales[None, :] + offsets[None, :]
    store(total, c + tl.program_id(1) * c_batch, c_row, rows, columns, m, c_n)


def _launch(params: Params, call: Call, gpu: Gpu, splits: int = 1) -> Launch:
    m, n, k = call.problem[:3]
    panels = Matrix(call.b.pointer, n, PANEL, row_stride=PANEL, batch_stride=n * PANEL)
    offered = {
        **output_arguments(call, gpu),
        **tile_arguments(params, call),
        "a": call.a.descriptor(1, (params["block_m"], PANEL)),
        "b": panels.descriptor(k // PANEL, (params["block_n"], PANEL)),
        "m": Size(m),
        "n": Size(n),
        "k": Size(k),
        "SWAP": bool(params.get("swap")),
    }
    arguments = {name: offered[name] for name in panel_gemm.arg_names}
    grid = tile_count(params, call.problem), splits
    return Launch(panel_gemm, grid, arguments, params["warps"], params["stages"])


def plan(params: Params, call: Call, gpu: Gpu) -> Plan:
    if "split_k" in params:
        return split_plan(_launch, params, call, gpu)
    return Plan((_launch(params, call, gpu),))


FAMILY = Family("preshuffled", instances("preshuffled", _TILES, TMA_LOADS, _IN_PANELS), plan)
