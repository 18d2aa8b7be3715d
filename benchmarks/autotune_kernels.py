"""For autotune.py: an attention forward, a GEMM with a fused epilogue, and vLLM's experts."""

from types import ModuleType
from typing import Any

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

import gemmpick

DEVICE = "cpu" if triton.knobs.runtime.interpret else "cuda"
HEAD = 64


def normal(*shape: int) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.float16, device=DEVICE)


@gemmpick.autotune(
    [
        triton.Config({"QUERIES": queries, "KEYS": keys}, num_warps=warps, num_stages=stages)
        for queries, warps in ((16, 2), (32, 2), (32, 4), (64, 4), (128, 4), (128, 8))
        for keys in (32, 64, 128)
        for stages in (2, 3)
    ],
    key=["heads", "length"],
)
@triton.jit
def attention(
    q, k, v, out, heads, length, HEAD: tl.constexpr, QUERIES: tl.constexpr, KEYS: tl.constexpr
):
    rows = tl.program_id(0) * QUERIES + tl.arange(0, QUERIES)[:, None]
    head = tl.program_id(1) * length * HEAD + tl.arange(0, HEAD)[None, :]
    queries = tl.load(q + head + rows * HEAD, rows < length, 0)
    most = tl.full((QUERIES, 1), -1e30, tl.float32)
    total = tl.zeros((QUERIES, 1), tl.float32)
    sums = tl.zeros((QUERIES, HEAD), tl.float32)
    for start in range(0, length, KEYS):
        seen = start + tl.arange(0, KEYS)
        keys = tl.load(k + head + seen[:, None] * HEAD, seen[:, None] < length, 0)
        scores = tl.dot(queries, tl.trans(keys)) * HEAD**-0.5
        scores = tl.where(seen[None, :] < length, scores, -float("inf"))
        higher = tl.maximum(most, tl.max(scores, 1, keep_dims=True))
        weights, shrink = tl.exp(scores - higher), tl.exp(most - higher)
        values = tl.load(v + head + seen[:, None] * HEAD, seen[:, None] < length, 0)
        sums = tl.dot(weights.to(values.dtype), values, sums * shrink)
        total, most = total * shrink + tl.sum(weights, 1, keep_dims=True), higher
    tl.store(out + head + rows * HEAD, sums / total, rows < length)


def call_attention(heads: int, length: int) -> torch.Tensor:
    q, k, v = normal(3, heads, length, HEAD)
    out = torch.empty_like(q)
    attention[lambda meta: (triton.cdiv(length, meta["QUERIES"]), heads)](
        q, k, v, out, heads, length, HEAD
    )
    return out


def reference_attention(heads: int, length: int) -> torch.Tensor:
    return F.scaled_dot_product_attention(*normal(3, 1, heads, length, HEAD))[0]


@gemmpick.autotune(
    [
        triton.Config({"BM": bm, "BN": bn, "BK": bk}, num_warps=warps, num_stages=stages)
        for bm, bn, warps in (
            *((16, 32, 2), (16, 64, 4), (32, 64, 4), (64, 32, 4)),
            *((64, 64, 4), (64, 128, 4), (128, 64, 4), (128, 128, 8), (128, 256, 8)),
        )
        for bk in (64, 128)
        for stages in (3, 4)
    ],
    key=["m", "n", "k"],
)
@triton.jit
def linear_silu(x, w, bias, out, m, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    columns = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    sums = tl.zeros((BM, BN), tl.float32)
    for start in range(0, k, BK):
        at = start + tl.arange(0, BK)
        a = tl.load(x + rows * k + at[None, :], (rows < m) & (at[None, :] < k), 0)
        b = tl.load(w + columns * k + at[:, None], (columns < n) & (at[:, None] < k), 0)
        sums = tl.dot(a, b, sums)
    sums += tl.load(bias + columns, columns < n, 0)
    tl.store(out + rows * n + columns, sums * tl.sigmoid(sums), (rows < m) & (columns < n))


def call_linear_silu(m: int, n: int, k: int) -> torch.Tensor:
    x, w, bias = normal(m, k), normal(n, k), normal(n)
    out = x.new_empty(m, n)
    linear_silu[lambda meta: (triton.cdiv(m, meta["BM"]), triton.cdiv(n, meta["BN"]))](
        x, w, bias, out, m, n, k
    )
    return out


def reference_linear_silu(m: int, n: int, k: int) -> torch.Tensor:
    return F.silu(F.linear(normal(m, k).float(), normal(n, k).float(), normal(n).float()))


def vllm_experts(peer: ModuleType) -> tuple[Any, ...]:
    """The kernel and its caller. BLOCK_SIZE_M is fixed, since tokens are aligned to it first."""
    configs = [
        triton.Config({"BLOCK_SIZE_N": n, "BLOCK_SIZE_K": k}, num_warps=warps, num_stages=stages)
        for n in (32, 64, 128, 256)
        for k in (64, 128)
        for warps in (4, 8)
        for stages in (3, 4)
    ]
    kernel = gemmpick.autotune(configs, ["N", "K", "EM"])(peer.vllm.fused_moe_kernel)
    invoke, align = peer.vllm.invoke_fused_moe_triton_kernel, peer.moe_align_block_size
    fixed = {"BLOCK_SIZE_M": 64, "BLOCK_SIZE_K": 0, "GROUP_SIZE_M": 16}

    class WithoutBlockK:
        """vLLM always passes it."""

        def __getitem__(self, grid: Any) -> Any:
            return lambda *args, BLOCK_SIZE_K, **kwargs: kernel[grid](*args, **kwargs)

    invoke.__globals__["fused_moe_kernel"] = WithoutBlockK()

    def call(tokens: int, n: int, k: int, experts: int = 8, top_k: int = 2) -> torch.Tensor:
        x, weight = normal(tokens, k), normal(experts, n, k)
        chosen = normal(tokens, experts).topk(top_k).indices
        route, out = align(chosen, 64, experts), x.new_empty(tokens, top_k, n)
        unquantised = (False,) * 5
        invoke(
            x, weight, out, None, None, None, *route, False, top_k, fixed, tl.float16, *unquantised
        )
        return out

    return kernel, call
