"""Loading kernels, and laying out their parameters for `launcher.c`.

Triton's own launcher parses every argument and encodes every tensor map on each call, and up to 3.6
runs the C compiler for each kernel. This one follows the same calling convention.

With a kernel's constant `TF32_MAPS`, TMA rounds to TF32. Triton 3.6's launcher cannot ask for that.
"""

import ctypes
from array import array
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import triton
from triton.backends.nvidia import driver as nvidia

from gemmpick.core.gpu import Gpu
from gemmpick.kernels import native
from gemmpick.kernels.backends.binary import Binary, compiled
from gemmpick.kernels.backends.launch import Descriptor, Launch, Pointer, Size, Stride

_WARP = 32
_TENSOR_MEMORY_COLUMNS = 512
_MOST_RANK = 5
_NO_SLOT = -1
_TF32_ELEMENT = 11  # CU_TENSOR_MAP_DATA_TYPE_TFLOAT32

Words = tuple[int, ...]


def build() -> Path:
    headers = [f"-I{folder}" for folder in nvidia.include_dirs]
    return native.built([Path(__file__).with_suffix(".c")], headers, triton.__version__)


@cache
def module() -> Any:
    # The module is not linked to the driver, so that a machine with none can build it.
    ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)
    return native.imported(build())


def layout(launches: Sequence[Launch], gpu: Gpu, device: int) -> bytes:
    words: list[int] = []
    for launch in launches:
        function, metadata = _loaded(Binary.of(launch, gpu.capability), gpu.shared_bytes, device)
        parameters = list(_parameters(launch, metadata))
        words += function, device, *launch.grid, _WARP * metadata.num_warps
        words += metadata.shared, bool(metadata.launch_pdl), len(parameters)
        for parameter in parameters:
            words += parameter
    return array("q", words).tobytes()


@cache
def _loaded(binary: Binary, shared_bytes: int, device: int) -> tuple[int, Any]:
    """The driver's handle, and Triton's metadata. Never unloaded, since a graph may hold it."""
    kernel = compiled(binary)
    metadata = kernel.metadata
    scratch = metadata.global_scratch_size or metadata.profile_scratch_size
    if scratch or metadata.num_ctas > 1 or metadata.launch_cooperative_grid:
        raise NotImplementedError(f"{kernel.name} needs Triton's scratch, or Triton's clusters")
    _require(metadata.shared, shared_bytes, "shared memory")
    _require(metadata.tmem_size or 0, _TENSOR_MEMORY_COLUMNS, "tensor memory")
    function, most_threads = module().load(kernel.kernel, kernel.name, metadata.shared, device)
    _require(_WARP * metadata.num_warps, most_threads, "threads")
    return function, metadata


def _require(needed: int, available: int, resource: str) -> None:
    if needed > available:
        raise triton.OutOfResources(needed, available, resource)


def _parameters(launch: Launch, metadata: Any) -> Iterator[Words]:
    encodings = iter(metadata.tensordesc_meta or ())
    for argument in launch.values:
        kind = type(argument)
        if kind is Size or kind is Stride:
            yield _NO_SLOT, argument.value, False
        elif kind is Pointer:
            yield argument.slot, argument.offset, False
        elif kind is Descriptor:
            yield _tensor_map(argument, next(encodings), bool(launch.arguments.get("TF32_MAPS")))
            yield from ((_NO_SLOT, x, False) for x in (*argument.shape, *argument.strides))
    yield from [(_NO_SLOT, 0, False)] * 2  # Triton's two scratch pointers


def _tensor_map(descriptor: Descriptor, encoding: Mapping[str, Any], rounds: bool) -> Words:
    """`encoding` is what the compiler chose for the block in shared memory."""
    pointer, shape, strides, _ = descriptor
    element = _TF32_ELEMENT if rounds else nvidia.TMA_DTYPE_DEVICE_TO_HOST[encoding["elem_type"]]
    return (
        *(pointer.slot, pointer.offset, True),
        *(element, encoding["swizzle"], len(shape)),
        *_innermost_first(shape),
        *_innermost_first([stride * encoding["elem_size"] for stride in strides]),
        *_innermost_first(encoding["block_size"]),
    )


def _innermost_first(values: Sequence[int]) -> Words:
    return *reversed(values), *[0] * (_MOST_RANK - len(values))
