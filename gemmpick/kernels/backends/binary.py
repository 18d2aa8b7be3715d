"""Compiling a launch. Needs no GPU, so other processes can fill Triton's disk cache."""

from __future__ import annotations

import dis
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from gemmpick.core.dtypes import DTYPES, FP8, KERNEL_DTYPES
from gemmpick.kernels.backends import ada
from gemmpick.kernels.backends.launch import Descriptor, Launch, Pointer, Size, Stride

_TRITON_TYPES = {name: DTYPES[name].triton for name in KERNEL_DTYPES}
_TRITON_TYPES |= {"int32": "i32", "int64": "i64"}  # for indices
_own_folder: str | None = None


class Binary(NamedTuple):
    """All that the compiler is told. Sizes are no part of it, so a new M compiles nothing."""

    module: str
    kernel: str
    # For each parameter: its type, and its value if constant or else its known divisor.
    parameters: tuple[tuple[str, Any], ...]
    options: tuple[tuple[str, int], ...]
    capability: int

    @classmethod
    def of(cls, launch: Launch, capability: int) -> Binary:
        options = {
            "num_warps": launch.warps,
            "num_stages": launch.stages,
            "launch_pdl": launch.arguments.get("OVERLAP", False),
            "enable_fp_fusion": True,  # Triton's default changes in 3.10
        }
        function, parameters = launch.kernel.fn, tuple(map(_parameter, launch.values))
        name = function.__module__, function.__name__
        return cls(*name, parameters, tuple(options.items()), capability)


def _parameter(argument: Any) -> tuple[str, Any]:
    kind = type(argument)
    if kind is Size:
        return "i32", argument.multiple
    if kind is Stride:
        return "i64", argument.multiple
    if kind is Pointer:
        return f"*{_TRITON_TYPES[argument.dtype]}", argument.alignment
    if kind is Descriptor:
        return f"tensordesc<{_TRITON_TYPES[argument.pointer.dtype]}{list(argument.block)}>", 1
    return "constexpr", argument


def keep_in(folder: str) -> None:
    """Use this cache for our kernels from now on, wherever the program moves Triton's."""
    global _own_folder
    _own_folder = folder


@contextmanager
def in_own_folder() -> Iterator[None]:
    """Triton's setting is for the whole process, so enter this before threads start compiling."""
    if _own_folder in (None, triton.knobs.cache.dir):
        yield
        return
    with triton.knobs.cache.scope():
        triton.knobs.cache.dir = _own_folder
        yield


@cache
def compiled(binary: Binary) -> Any:
    """Triton's compiled kernel, from its disk cache where it is there."""
    kernel = getattr(import_module(binary.module), binary.kernel)
    source_key(kernel)
    source_type = ASTSource
    if is_gluon := kernel.is_gluon():
        source_type = import_module("triton.experimental.gluon._runtime").GluonASTSource
    signature, constants, hints = {}, {}, {}
    for position, (kind, value) in enumerate(binary.parameters):
        name = kernel.arg_names[position]
        signature[name] = _with_layout(kind) if is_gluon and "tensordesc" in kind else kind
        if kind == "constexpr":
            constants[name] = value
        elif value > 1:
            hints[position,] = [["tt.divisibility", value]]
    target = GPUTarget("cuda", binary.capability, 32)
    source = source_type(kernel, signature, constants, hints)
    has_fp8 = any(str(_TRITON_TYPES[FP8]) in kind for kind in signature.values())
    with in_own_folder():
        if has_fp8 and binary.capability == ada.CAPABILITY:
            return ada.compiled_to_round_once(source, target, dict(binary.options))
        return triton.compile(source, target, dict(binary.options))


def source_key(function: Any) -> str:
    """Triton's key covers a callee's constants only if the callee was hashed before its caller.

    Callees go first here, so that processes which compile in different orders share the disk cache.
    """
    if function.hash is None:
        names = (x.argval for x in dis.get_instructions(function.fn) if x.opname == "LOAD_GLOBAL")
        for callee in map(function.__globals__.get, names):
            if isinstance(callee, triton.JITFunction):
                source_key(callee)
    return str(function.cache_key)


def _with_layout(descriptor: str) -> str:
    """Gluon's type also says how a block lies in shared memory: with the widest swizzle."""
    from triton.experimental.gluon.language import NVMMASharedLayout

    block = triton.language.str_to_ty(descriptor, None).block_type
    layout = NVMMASharedLayout.get_default_for(list(block.shape), block.element_ty)
    return f"{descriptor.removesuffix('>')},{layout!r}>"
