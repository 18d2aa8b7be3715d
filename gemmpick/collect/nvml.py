"""What the driver says of a card. Slices, virtual GPUs and containers refuse some queries.

Timing needs none of the answers, so a refusal reads as zero, or as unknown.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import pynvml

Answer = TypeVar("Answer")

_THROTTLES = (
    pynvml.nvmlClocksThrottleReasonSwPowerCap
    | pynvml.nvmlClocksThrottleReasonHwSlowdown
    | pynvml.nvmlClocksThrottleReasonSwThermalSlowdown
)


def handle_of(uuid: str) -> Any:
    """`uuid` is CUDA's, which does not say whether it is a card or a MIG slice. None if unknown."""
    _asked(pynvml.nvmlInit, None)
    find = pynvml.nvmlDeviceGetHandleByUUID
    return _asked(find, None, f"GPU-{uuid}") or _asked(find, None, f"MIG-{uuid}")


def sm_mhz(card: Any) -> int:
    return _asked(pynvml.nvmlDeviceGetClockInfo, 0, card, pynvml.NVML_CLOCK_SM)


def is_throttled(card: Any) -> bool:
    return bool(_asked(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons, 0, card) & _THROTTLES)


def process_count(card: Any) -> int:
    """A container sees processes under other ids, or not at all, so ours cannot be told apart."""
    processes: list[Any] = _asked(pynvml.nvmlDeviceGetComputeRunningProcesses, [], card)
    return len({process.pid for process in processes})


def driver_version() -> str:
    return _asked(pynvml.nvmlSystemGetDriverVersion, "unknown")


def _asked(query: Callable[..., Answer], refused: Answer, *arguments: object) -> Answer:
    try:
        return query(*arguments)
    except pynvml.NVMLError:
        return refused
