"""Other ways to get a fast GEMM, which `bench` times beside the picks.

A tuner is a module here with `start()`, which gives its version or raises why it is missing, and
`tune(problem, gpu, example)`, which gives a `Choice`. Both run in the measuring process.

One that compiles also has `work_ahead(problem, gpu, example, card)`, which runs in another process
and leaves in the caches what `tune` will want. It times kernels only inside `with card():`.
"""

from collections.abc import Iterable

from gemmpick.core.errors import InputError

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
WORKING_AHEAD = ("inductor", "triton", "nvmmh")  # the slowest first
ALONE_SAMPLE = 4  # problems on which nothing is done ahead, so that they show the cost of tuning
NAMES = (TORCH, *TUNERS, EXHAUSTIVE)


def checked(names: Iterable[str]) -> list[str]:
    """The peers that are named, in the order of NAMES. torch is always among them."""
    wanted = [name.strip() for name in names]
    if unknown := [name for name in wanted if name not in (*NAMES, "all")]:
        raise InputError(f"unknown peer {unknown[0]!r}: use {', '.join(NAMES)} or all")
    return [name for name in NAMES if name in (TORCH, *wanted) or "all" in wanted]
