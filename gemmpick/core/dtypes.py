"""Element types, and the alignment of rows in memory."""

from typing import Any, NamedTuple

from gemmpick.core.errors import InputError


class Dtype(NamedTuple):
    """An element type. Those that gemmpick has no kernels for lack the libraries' names."""

    item_bytes: int
    triton: str | None = None  # its name in a kernel's signature
    cuda: str | None = None  # its name as a cudaDataType_t


FP8 = "float8_e4m3fn"  # the 8-bit float that the kernels take
# The `dtype` of experts with a scale for each row of a matrix. Plain fp8 has one for each block.
FP8_BY_CHANNEL = f"{FP8}_channel"
# By torch's name. Selector files depend on the order: add at the end.
DTYPES = {
    "bfloat16": Dtype(2, "bf16", "CUDA_R_16BF"),
    "float16": Dtype(2, "fp16", "CUDA_R_16F"),
    "float32": Dtype(4, "fp32", "CUDA_R_32F"),
    "float64": Dtype(8),
    FP8: Dtype(1, "fp8e4nv", "CUDA_R_8F_E4M3"),
    "float8_e4m3fnuz": Dtype(1),
    "float8_e5m2": Dtype(1),
    "float8_e5m2fnuz": Dtype(1),
    "int8": Dtype(1),
}
ITEM_BYTES = {name: dtype.item_bytes for name, dtype in DTYPES.items()}
KERNEL_DTYPES = tuple(name for name, dtype in DTYPES.items() if dtype.triton)
HALF_DTYPES = tuple(name for name in KERNEL_DTYPES if ITEM_BYTES[name] == 2)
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
