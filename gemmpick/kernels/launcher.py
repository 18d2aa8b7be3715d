"""Loading kernels, and laying out their parameters for `launcher.c`.

Triton's own launcher parses every argument and encodes every tensor map on each call, and up to 3.6
runs the C compiler for each kernel. This one follows the same calling convention.
"""

from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import triton
from triton.backends.nvidia import driver as nvidia
from triton.compiler.compiler import max_shared_mem
from triton.runtime.build import compile_module_from_src

from gemmpick.kernels.binary import Binary, compiled
from gemmpick.kernels.plan import Descriptor, Launch, Plan, Pointer, Size, Stride

_WARP = 32
_TENSOR_MEMORY_COLUMNS = 512
_MOST_RANK = 5
_NO_SLOT = -1

Words = tuple[int, ...]


@cache
def starter() -> Callable[..., None]:
    """`start` of launcher.c, built as Triton builds its own modules, and kept in its disk cache."""
    source = Path(__file__).with_suffix(".c").read_text()
    return compile_module_from_src(
        source, "gemmpick_launcher", nvidia.library_dirs(), nvidia.include_dirs, nvidia.libraries
    ).start


def layout(plan: Plan, capability: int, device: int) -> bytes:
    words = array("q")
    for launch in plan.launches:
        binary = Binary.of(launch, capability)
        metadata = compiled(binary).metadata
        parameters = list(_parameters(launch, metadata))
        words.extend((_function(binary, device), device, *launch.grid, _WARP * metadata.num_warps))
        words.extend((metadata.shared, bool(metadata.launch_pdl), len(parameters)))
        for parameter in parameters:
            words.extend(parameter)
    return words.tobytes()


@cache
def _function(binary: Binary, device: int) -> int:
    """The driver's handle. It is never unloaded, since a graph may hold it."""
    kernel = compiled(binary)
    metadata = kernel.metadata
    scratch = metadata.global_scratch_size or metadata.profile_scratch_size
    if scratch or metadata.num_ctas > 1 or metadata.launch_cooperative_grid:
        raise NotImplementedError(f"{kernel.name} needs Triton's scratch, or a cluster launch")
    _require(metadata.shared, max_shared_mem(device), "shared memory")
    _require(metadata.tmem_size or 0, _TENSOR_MEMORY_COLUMNS, "tensor memory")
    load = triton.runtime.driver.active.utils.load_binary
    _, function, _, _, most_threads = load(kernel.name, kernel.kernel, metadata.shared, device)
    _require(_WARP * metadata.num_warps, most_threads, "threads")
    return function


def _require(needed: int, available: int, resource: str) -> None:
    if needed > available:
        raise triton.OutOfResources(needed, available, resource)


def _parameters(launch: Launch, metadata: Any) -> Iterator[Words]:
    encodings = iter(metadata.tensordesc_meta or ())
    for argument in map(launch.arguments.get, launch.kernel.arg_names):
        if isinstance(argument, Size | Stride):
            yield _constant(argument.value)
        elif isinstance(argument, Pointer):
            yield argument.slot, argument.offset, False
        elif isinstance(argument, Descriptor):
            yield _tensor_map(argument, next(encodings))
            yield from map(_constant, (*argument.shape, *argument.strides))
    yield from map(_constant, (0, 0))  # Triton's two scratch pointers


def _constant(value: int) -> Words:
    return _NO_SLOT, value, False


def _tensor_map(descriptor: Descriptor, encoding: Mapping[str, Any]) -> Words:
    """`encoding` is what the compiler chose for the block in shared memory."""
    pointer, shape, strides, _ = descriptor
    element = nvidia.TMA_DTYPE_DEVICE_TO_HOST[encoding["elem_type"]]
    return (
        *(pointer.slot, pointer.offset, True),
        *(element, encoding["swizzle"], len(shape)),
        *_innermost_first(shape),
        *_innermost_first([stride * encoding["elem_size"] for stride in strides]),
        *_innermost_first(encoding["block_size"]),
    )


def _innermost_first(values: Sequence[int]) -> Words:
    return *reversed(values), *[0] * (_MOST_RANK - len(values))
