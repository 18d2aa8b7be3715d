"""Where the GPU's time goes in a step of an engine, from the profiler's list of launches."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

KEPT_KERNELS = 24
KINDS = "linear", "experts", "attention", "other"
# Inductor names a kernel for the operations near it, which may be products.
BETWEEN_LAYERS = re.compile(r"^triton_|rms_?norm", re.IGNORECASE)
ROUTING = re.compile(r"topkGating|moeTopK")
LAST_OF_EXPERTS = re.compile(r"moe_sum|sum_rows|down_gemv|finalizeMoeRouting")
ATTENTION = re.compile(r"flash|attn|attention|reshape_and_cache", re.IGNORECASE)
LINEAR = re.compile(r"gemm|gemv|nvjet|cutlass|cublas|splitk|add_partials|repack", re.IGNORECASE)


class Launch(NamedTuple):
    start_us: float
    end_us: float
    name: str


def kinds_of(names: Iterable[str]) -> Iterator[str]:
    """Experts are all that runs from the routing to the sum: sorting, quantising and products.

    Some of those kernels serve linear layers too, so their place tells, and not their name.
    """
    is_in_experts = False
    for name in names:
        if BETWEEN_LAYERS.search(name) or ROUTING.search(name):
            is_in_experts = bool(ROUTING.search(name))
            yield "other"
        elif is_in_experts or LAST_OF_EXPERTS.search(name):
            is_in_experts = not LAST_OF_EXPERTS.search(name)
            yield "experts"
        elif ATTENTION.search(name):
            yield "attention"
        else:
            yield "linear" if LINEAR.search(name) else "other"


def summary(launches: Iterable[Launch], steps: int) -> dict[str, Any]:
    """For one step. Where kernels overlap, the time goes to the one that started first."""
    ordered = sorted(launches)
    if not ordered:
        raise RuntimeError("the profiler saw no kernel")
    us, calls, busy_until = Counter(), Counter(), ordered[0].start_us
    for launch, kind in zip(ordered, kinds_of(each.name for each in ordered), strict=True):
        us[launch.name, kind] += max(0, launch.end_us - max(launch.start_us, busy_until)) / steps
        calls[launch.name, kind] += 1
        busy_until = max(busy_until, launch.end_us)
    ms = {kind: sum(us[key] for key in us if key[1] == kind) / 1000 for kind in KINDS}
    return {
        "gpu_ms": round(sum(ms.values()), 4),
        "gemm_ms": round(ms["linear"] + ms["experts"], 4),
        "kinds_ms": {kind: round(time, 4) for kind, time in ms.items()},
        "kernels": [
            [name[:160], kind, round(time, 1), round(calls[name, kind] / steps, 1)]
            for (name, kind), time in us.most_common(KEPT_KERNELS)
        ],
    }
