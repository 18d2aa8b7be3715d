"""Element types, and the alignment of rows in memory."""

from typing import Any

from gemmpick.core.errors import InputError

# Selector files depend on the order: add at the end.
ITEM_BYTES = {
    "bfloat16": 2,
    "float16": 2,
    "float32": 4,
    "float64": 8,
    "float8_e4m3fn": 1,
    "float8_e4m3fnuz": 1,
    "float8_e5m2": 1,
    "float8_e5m2fnuz": 1,
    "int8": 1,
}
FULL_ALIGNMENT = 16  # bytes: the widest access of one thread, and what TMA asks for


def alignment_of(byte_count: int) -> int:
    """The largest power of two, up to 16, that divides `byte_count`."""
    byte_count |= FULL_ALIGNMENT
    return byte_count & -byte_count


def dtype_name(dtype: Any) -> str:
    """torch's name for a dtype that is given by name or as a torch dtype."""
    name = str(dtype).removeprefix("torch.")
    if name not in ITEM_BYTES:
        raise InputError(f"unknown dtype {dtype!r}: use one of {', '.join(ITEM_BYTES)}")
    return name
