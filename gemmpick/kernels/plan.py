"""How an instance runs a problem, as data that can be compiled with no tensor and no GPU."""

from __future__ import annotations

from typing import Any, NamedTuple


class Pointer(NamedTuple):
    slot: int  # position among the operands; the scratch comes after the last
    dtype: str
    alignment: int = 1  # bytes that the compiler may count on
    offset: int = 0  # bytes


class Size(NamedTuple):
    """A 32-bit argument, with a divisor that the compiler may count on."""

    value: int
    multiple: int = 1


class Stride(NamedTuple):
    """A 64-bit argument, with a divisor that the compiler may count on."""

    value: int
    multiple: int = 1


class Descriptor(NamedTuple):
    """A TMA descriptor."""

    pointer: Pointer
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    block: tuple[int, ...]


class Launch(NamedTuple):
    kernel: Any
    grid: tuple[int, int]
    arguments: dict[str, Any]  # what is none of the types above is a compile-time constant
    warps: int
    stages: int = 1


class Plan(NamedTuple):
    launches: tuple[Launch, ...]
    scratch_bytes: int = 0


def ceil_div(value: int, divisor: int) -> int:
    return -(-value // divisor)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple
