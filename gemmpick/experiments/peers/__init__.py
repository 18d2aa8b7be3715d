"""Other ways to get a fast GEMM, which `bench` times beside the picks.

A tuner is a module here with `start()`, which gives its version or raises why it is missing, and
`tune(call, gpu, example)`, which gives a `Choice`. Both run in the measuring process.
"""

from collections.abc import Iterable

from gemmpick.problem import InputError

TORCH, EXHAUSTIVE = "torch", "exhaustive"
TUNERS = {
    "cublaslt": "suggestions",
    "inductor": "inductor",
    "triton": "autotuned",
    "nvmmh": "heuristics",
    "tunableop": "tunableop",
}
SLOW_TUNERS = ("inductor", "triton", "tunableop")
SLOW_SAMPLE = 40
NAMES = (TORCH, *TUNERS, EXHAUSTIVE)


def checked(names: Iterable[str]) -> list[str]:
    """In the order of NAMES, and always with torch."""
    wanted = [name.strip() for name in names]
    if unknown := [name for name in wanted if name not in (*NAMES, "all")]:
        raise InputError(f"unknown peer {unknown[0]!r}: use {', '.join(NAMES)} or all")
    return [name for name in NAMES if name in (TORCH, *wanted) or "all" in wanted]
