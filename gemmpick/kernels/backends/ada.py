"""Mending Triton's conversion from float32 to fp8 on Ada (triton-lang/triton#11753).

It truncates to float16 first, so a value just above a tie becomes the tie, and may round down. With
the last bit set wherever bits were lost, the second rounding gives what a single one would.
"""

import re
from typing import Any

import triton
from triton.runtime.cache import get_cache_manager

CAPABILITY = 89
_TRUNCATION = re.compile(r"cvt\.rz\.f16\.f32\s+(\S+), (\S+);")  # our kernels ask for none
_ROUNDING_TO_ODD = (
    r"{ .reg .f32 kept; .reg .pred is_inexact; \g<0> cvt.f32.f16 kept, \1; "
    r"setp.neu.f32 is_inexact, kept, \2; @is_inexact or.b16 \1, \1, 1; }"
)


def compiled_to_round_once(source: Any, target: Any, options: dict[str, Any]) -> Any:
    with triton.knobs.compilation.scope():
        triton.knobs.compilation.store_binary_only = False
        kernel = triton.compile(source, target, options)
    ptx, count = _TRUNCATION.subn(_ROUNDING_TO_ODD, kernel.asm["ptx"])
    if not count:
        return kernel
    path = get_cache_manager(kernel.hash).put(ptx, "rounding_once.ptx")
    return triton.compile(source, target, options | {"ir_override": path})
