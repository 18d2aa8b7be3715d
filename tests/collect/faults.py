"""Instances that fail in every way, and a benchmarker that can run the real sweep on the CPU."""

import errno
import os
import signal
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import pynvml
import torch
import triton
import triton.language as tl

from gemmpick.collect.benchmarker import Benchmarker
from gemmpick.core.instance import Instance
from gemmpick.dataset import Setup
from gemmpick.kernels.backends.launch import Launch, Pointer
from gemmpick.kernels.backends.triton_plan import TritonPlan
from gemmpick.kernels.common.call import Slot
from gemmpick.kernels.common.family import Family
from gemmpick.kernels.dense import families
from gemmpick.selector.cards import H100
from tests.conftest import HAS_GPU

# Workers leave notes here. They inherit the name, so it is set before any of them starts.
if "FAULT_NOTES" not in os.environ:
    os.environ["FAULT_NOTES"] = tempfile.mkdtemp(prefix="gemmpick-faults-")
GOOD = next(each for each in families.space() if each.name == "tiled_64x64x32_s3_w4")
# A fault of compiling reaches the compiler as this value of a constant.
MARKERS = {
    "hangs_in_compile": 101,
    "fails_to_compile": 102,
    "compiles_on_retry": 103,
    "fills_the_cache": 104,
}


def faulty(fault):
    return Instance(fault, "faulty", (*GOOD.settings, ("fault", fault)))


@triton.jit
def stray_store(c):
    tl.store(c + 2**45, 0.0)


def plan(params, call, gpu):
    fault, measuring = params["fault"], os.environ.get("MEASURING") == str(os.getpid())
    [launch] = families.FAMILIES["tiled"].plan(params, call, gpu).launches
    if fault == "skips_last_tile":
        launch = launch._replace(grid=(launch.grid[0] - 1, 1))
    if fault == "illegal_access":
        launch = Launch(stray_store, (1, 1), {"c": Pointer(Slot.C, call.problem.dtype)}, 1)
    if fault in MARKERS:
        launch = launch._replace(arguments=launch.arguments | {"GROUP_M": MARKERS[fault]})
    if fault == "exhausts_the_card" and measuring:
        if not HAS_GPU:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 1024.00 GiB")
        torch.empty(2**40, dtype=torch.uint8, device="cuda")
    if fault == "exhausts_the_host" and measuring:
        os.kill(os.getpid(), signal.SIGKILL)  # as the kernel does to the largest process
    if fault == "exits" and measuring:
        os._exit(9)
    if fault == "hangs_in_launch" and measuring:
        hang()
    return TritonPlan((launch,))


def note_folder():
    return Path(os.environ["FAULT_NOTES"])


def hang():
    (note_folder() / f"hung-{os.getpid()}").touch()
    time.sleep(3600)


FAMILY = Family("faulty", (), plan)


class WallClock:
    def calibrate(self, calls):
        pass

    def stopwatch(self, calls):
        began = time.perf_counter()
        calls[0]()
        microseconds = 1e6 * (time.perf_counter() - began)
        return lambda: microseconds


class FaultyBenchmarker(Benchmarker):
    device = torch.device("cuda" if HAS_GPU else "cpu")

    def __init__(self):
        families.FAMILIES["faulty"] = FAMILY
        os.environ["MEASURING"] = str(os.getpid())
        if HAS_GPU:
            super().__init__()
        else:
            self.setup = Setup(H100._replace(name="interpreter"), {}, "wall clock")
            self.timer = WallClock()
            self._nvml = None

    @staticmethod
    def build(binary):
        if ("constexpr", 101) in binary.parameters:
            hang()
        if ("constexpr", 102) in binary.parameters:
            raise RuntimeError("the assembler failed")
        tried = note_folder() / "tried"
        if ("constexpr", 103) in binary.parameters and not tried.exists():
            tried.touch()
            raise FileNotFoundError("a file vanished from the cache")
        if ("constexpr", 104) in binary.parameters:
            raise OSError(errno.ENOSPC, "No space left on device", "cache")
        if HAS_GPU:
            Benchmarker.build(binary)

    def clock(self):
        return super().clock() if HAS_GPU else (0, False)


class CrowdedBenchmarker(FaultyBenchmarker):
    """The driver lists two processes, under the ids of another namespace."""

    def __init__(self):
        super().__init__()
        listed = [SimpleNamespace(pid=pid) for pid in (4_000_001, 4_000_002)]
        pynvml.nvmlDeviceGetComputeRunningProcesses = lambda card: listed
