"""A matrix product that the model never saw. As a program, it prints the order of its configs."""

import json
import sys
from itertools import product

import torch
import triton
import triton.language as tl

from gemmpick.autotuning.call import KernelCall
from gemmpick.autotuning.identity import configs_by_name
from gemmpick.autotuning.prior import prior_order


@triton.jit
def by_pointers(a, b, c, m, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)
    columns, inner = tl.program_id(1) * BN + tl.arange(0, BN), tl.arange(0, BK)
    total = tl.zeros((BM, BN), tl.float32)
    for step in range(tl.cdiv(k, BK)):
        left = tl.load(a + rows[:, None] * k + step * BK + inner[None, :])
        total += tl.dot(left, tl.load(b + (step * BK + inner)[:, None] * n + columns[None, :]))
    tl.store(c + rows[:, None] * n + columns[None, :], total.to(c.dtype.element_ty))


def product_order(side, step=1):
    """Each config as its tile's three sides, its warps and its stages."""
    sides = 16, 64, 128, 256
    given = [
        triton.Config({"BM": rows, "BN": columns, "BK": depth}, *options)
        for rows, columns, depth, *options in product(sides, sides, (64, 256), (1, 4, 8), (2, 4))
    ][::step]
    x = torch.empty(side, side, dtype=torch.float16)
    call = KernelCall(
        triton.autotune(given, ["m", "n", "k"])(by_pointers),
        (x, x, x, side, side, side),
        {"grid": lambda meta: (triton.cdiv(side, meta["BM"]), triton.cdiv(side, meta["BN"]))},
    )
    order = prior_order(call, configs_by_name(given)).values()
    return [(*each.kwargs.values(), each.num_warps, each.num_stages) for each in order]


if __name__ == "__main__":
    print(json.dumps({"order": product_order(4096, step=-1), "modules": list(sys.modules)}))
