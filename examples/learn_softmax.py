"""A softmax that is never tuned: `learn` once, and every later size runs at once."""

import argparse

import torch
import triton
import triton.language as tl

import gemmpick

DEVICE = "cpu" if triton.knobs.runtime.interpret else "cuda"
CONFIGS = [
    triton.Config({"ROWS": rows, "BLOCK": block}, num_warps=warps)
    for rows in (1, 4, 16)
    for block in (64, 256, 1024, 4096, 16384)
    for warps in (1, 4, 8, 16)
    if 2 <= rows * block / (32 * warps) <= 64  # elements for each thread
]


@gemmpick.autotune(configs=CONFIGS, key=["rows", "cols"])
@triton.jit
def softmax(x, y, rows, cols, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    most = tl.full((ROWS, 1), -1e30, tl.float32)
    total = tl.zeros((ROWS, 1), tl.float32)
    for start in range(0, cols, BLOCK):
        col = start + tl.arange(0, BLOCK)[None, :]
        inside = (row < rows) & (col < cols)
        values = tl.load(x + row * cols + col, inside, 0).to(tl.float32)
        values = tl.where(col < cols, values, -float("inf"))
        higher = tl.maximum(most, tl.max(values, 1, keep_dims=True))
        total = total * tl.exp(most - higher) + tl.sum(tl.exp(values - higher), 1, keep_dims=True)
        most = higher
    for start in range(0, cols, BLOCK):
        col = start + tl.arange(0, BLOCK)[None, :]
        inside = (row < rows) & (col < cols)
        values = tl.load(x + row * cols + col, inside, 0).to(tl.float32)
        tl.store(y + row * cols + col, tl.exp(values - most) / total, inside)


def inputs(rows: int, cols: int) -> torch.Tensor:
    return torch.randn(rows, cols, dtype=torch.float16, device=DEVICE)


def call(rows: int, cols: int) -> torch.Tensor:
    x = inputs(rows, cols)
    y = torch.empty_like(x)
    softmax[lambda meta: (triton.cdiv(rows, meta["ROWS"]),)](x, y, rows, cols)
    return y


def reference(rows: int, cols: int) -> torch.Tensor:
    return inputs(rows, cols).softmax(1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=16384, help="the most")
    parser.add_argument("--cols", type=int, default=16384, help="the most")
    most = parser.parse_args()
    sizes = {"rows": range(1, most.rows + 1), "cols": range(16, most.cols + 1, 16)}
    print(softmax.learn(call, sizes, minutes=2, reference=reference).evaluation)
    call(most.rows // 2 + 1, most.cols - 8)
    print(softmax.best_config)
