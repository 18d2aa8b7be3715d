"""The options of hipblaslt-bench and rocblas-bench that choose a variant.

They have the same names as flags, as YAML keys and as columns of a result table.
"""

from collections.abc import Mapping

from gemmpick.core.dtypes import ITEM_BYTES
from gemmpick.workloads.record import BLOCK_SCALES, FileGemm, Skipped

OPTIONS = (
    "scalea", "scaleb", "swizzlea", "swizzleb", "swizzle_a", "swizzle_b",
    "compute_type", "math_mode", "grouped_gemm",
)  # fmt: skip

_SCALES = {
    **dict.fromkeys(("0", "false", "none"), "none"),
    **dict.fromkeys(("", "1", "s", "scalar", "true"), "tensor"),
    **dict.fromkeys(("2", "v", "vector"), "row"),
}


def is_on(options: Mapping[str, str], *names: str) -> bool:
    """A flag with no value is on."""
    return any(options.get(name, "0").lower() not in ("0", "false") for name in names)


def with_options(gemm: FileGemm, options: Mapping[str, str]) -> FileGemm:
    """`gemm` is already swapped, so the tools' A is its B."""
    if is_on(options, "grouped_gemm"):
        raise Skipped("the operation is not a single GEMM", "grouped_gemm")
    if is_on(options, "swizzleb", "swizzle_b"):
        raise Skipped("the layout is neither row- nor column-major", "swizzleB")
    compute = options.get("compute_type", "").lower().removeprefix("c_")
    if gemm.dtype == "float32" and compute.endswith("f16_r"):
        raise Skipped("float32 inputs are multiplied in 16 bits", compute)
    scale = _scale(options)
    return gemm._replace(
        scale=scale if scale and ITEM_BYTES.get(gemm.dtype or "") == 1 else gemm.scale,
        tf32=gemm.tf32 or compute == "x" or "xf32" in compute or options.get("math_mode") == "1",
        preshuffled=gemm.preshuffled or is_on(options, "swizzlea", "swizzle_a"),
    )


def _scale(options: Mapping[str, str]) -> str | None:
    """The finer of the two operands' scale modes."""
    modes = set()
    for name in sorted(options.keys() & {"scalea", "scaleb"}):
        if (value := options[name].lower()) not in _SCALES:
            raise Skipped(BLOCK_SCALES, f"scale{name[-1].upper()} {value}")
        modes.add(_SCALES[value])
    return next((mode for mode in ("row", "tensor", "none") if mode in modes), None)
