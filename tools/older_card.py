"""Running the kernels of an Ampere or Ada card on a Hopper one.

Triton compiles them to that card's PTX, which is then assembled for Hopper, as the driver would.
They get only that card's shared memory. torch still runs Hopper's own kernels.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import triton
from triton.backends.nvidia.compiler import CUDABackend

from gemmpick.collect.benchmarker import Benchmarker
from gemmpick.core.gpu import Gpu
from gemmpick.kernels.backends import binary
from gemmpick.selector import cards

CARDS = "A100", "L40S"


@dataclass(frozen=True)
class OlderCard:
    """Stands where `LiveSource` takes the class of a benchmarker."""

    name: str

    def __call__(self) -> Benchmarker:
        assemble_for_hopper()
        benchmarker = Benchmarker()
        benchmarker.setup = benchmarker.setup._replace(gpu=self.posed_by(benchmarker.setup.gpu))
        return benchmarker

    def posed_by(self, hopper: Gpu) -> Gpu:
        """Its name is no real card's, so that these timings never serve one."""
        older = cards.named(self.name)
        return hopper._replace(
            name=f"{hopper.name} as {self.name}",
            capability=older.capability,
            shared_bytes=older.shared_bytes,
        )

    @staticmethod
    def build(kernel: binary.Binary) -> None:
        assemble_for_hopper()
        Benchmarker.build(kernel)


@cache
def assemble_for_hopper() -> None:
    """For the rest of the process. The binaries do not match their keys, so they are kept apart."""
    assemble = CUDABackend.make_cubin

    def make_cubin(self: Any, ptx: str, metadata: Any, options: Any, capability: int) -> bytes:
        return assemble(self, ptx, metadata, options, cards.H100.capability)

    CUDABackend.make_cubin = make_cubin
    binary.keep_in(f"{triton.knobs.cache.dir}-assembled-for-hopper")
