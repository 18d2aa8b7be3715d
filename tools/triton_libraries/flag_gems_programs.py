"""Calls of FlagGems' autotuned products, convolutions, attention, norms and reductions."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from typing import Any

import torch
from triton.runtime.autotuner import Autotuner

from tools.triton_libraries.inputs import Program, backward, integers, normal

IMPORTS = ("flag_gems",)
_VARIANTS = ((2048, torch.bfloat16), (512, torch.float32), (4096, torch.float16))
_ROWS = (2048, 256, 8192)

# Each takes a maker of tensors, and counts of rows and columns.
_CALLS: dict[str, Callable[[Any, int, int], tuple[Any, ...]]] = {
    "ops.mm:mm": lambda x, m, n: (x(m, n), x(n, n)),
    "ops.bmm:bmm": lambda x, m, n: (x(m // 16, 256, n // 16), x(m // 16, n // 16, 256)),
    "ops.addmm:addmm": lambda x, m, n: (x(1024), x(m, n), x(1024, n).T),
    "ops.baddbmm:baddbmm": lambda x, m, n: (x(16, m, 128), x(16, m, n // 8), x(16, n // 8, 128)),
    "ops.attention:scaled_dot_product_attention": lambda x, m, n: tuple(
        x(1, 16, m // 2, 64 if n < 4096 else 128, grad=True) for _ in range(3)
    ),
    "ops.conv2d:conv2d": lambda x, m, n: (
        *(x(m // 16, 64, 16, 16, grad=True), x(n // 16, 64, 3, 3, grad=True)),
        *(None, 1, 1, 1, 1),
    ),
    "ops.mv:mv": lambda x, m, n: (x(m, n), x(n)),
    "ops.addmv:addmv": lambda x, m, n: (x(m), x(m, n), x(n)),
    "ops.amax:amax": lambda x, m, n: (x(m, n), [1]),
    "ops.sum:sum_dim": lambda x, m, n: (x(m, n // 16, 16), [1, 2]),
    "ops.max:max_dim": lambda x, m, n: (x(m, n), 1),
    "ops.prod:prod_dim": lambda x, m, n: (x(m, n), 1),
    "ops.all:all_dim": lambda x, m, n: (x(m, n), 1),
    "ops.var_mean:var_mean": lambda x, m, n: (x(m, n), [1]),
    "ops.vector_norm:vector_norm": lambda x, m, n: (x(m, n), 2, [1]),
    "ops.layernorm:layer_norm": lambda x, m, n: (x(m, n), [n], x(n), x(n)),
    "ops.layernorm:layer_norm_backward": lambda x, m, n: (
        *(x(m, n), x(m, n), [n], x(m), x(m), x(n), x(n)),
        [True] * 3,
    ),
    "ops.softmax:softmax_backward": lambda x, m, n: (x(m, n), x(m, n), 1, x(1).dtype),
    "ops.log_softmax:log_softmax_backward": lambda x, m, n: (x(m, n), x(m, n), 1, x(1).dtype),
    "ops.scaled_softmax:scaled_softmax_forward": lambda x, m, n: (x(1, 16, m // 16, n), 0.5),
    "ops.batch_norm:batch_norm": lambda x, m, n: (
        *(x(m // 16, 256, n // 16), x(256), x(256), x(256), x(256)),
        True,
    ),
    "ops.weightnorm:weight_norm_interface": lambda x, m, n: (x(m, n), x(m), 0),
    "ops.triu:triu": lambda x, m, n: (x(m, n),),
    "ops.kron:kron": lambda x, m, n: (x(m // 16, n // 16), x(16, 16)),
    "ops.avg_pool2d:avg_pool2d": lambda x, m, n: (x(m // 16, n // 64, 32, 32), 2),
    "fused.cross_entropy_loss:cross_entropy_loss": lambda x, m, n: (
        x(m, 4 * n, grad=True),
        integers(n, m),
    ),
    "fused.reglu:reglu": lambda x, m, n: (x(m, n),),
    "fused.moe_sum:moe_sum": lambda x, m, n: (x(m, 4, n), x(m, n)),
}


def programs() -> Iterator[Program]:
    for variant, (width, dtype) in enumerate(_VARIANTS):
        for name in _CALLS:
            yield Program(name, variant, partial(_run, name, width, dtype), _ROWS)


def _run(name: str, width: int, dtype: torch.dtype, rows: int) -> None:
    # FlagGems' own launcher and tuner keep their choices, and never call Triton's tuner.
    wrappers = import_module("flag_gems.utils.libentry")
    wrappers.LibEntry.run = lambda self, *args, **kwargs: self.fn.run(*args, **kwargs)
    wrappers.LibTuner.run = Autotuner.run
    module, function = name.split(":")
    arguments = _CALLS[name](partial(normal, dtype=dtype), rows, width)
    backward(getattr(import_module(f"flag_gems.{module}"), function)(*arguments))
