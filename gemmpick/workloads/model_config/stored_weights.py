"""The sizes and the quantisation of a matrix, from the tensors that store it."""

import math

from gemmpick.workloads.model_config.config import UnknownModelError
from gemmpick.workloads.model_config.headers import Tensor, Tensors
from gemmpick.workloads.model_config.layers import BLOCK, WeightForm
from gemmpick.workloads.text import quoted

FLOATS = {"BF16": "bfloat16", "F16": "float16", "F32": "float32"}
UNNAMED = "a method that the config does not name"
FP8_WITHOUT_SCALES = WeightForm(UNNAMED, "unseen")
PACKED = WeightForm("a method that packs them")

_SIDE = 128
_SCALES = ".weight_scale_inv", ".weight_scale", ".scale", ".scales", "_scale_inv", "_scale"


def matrix_of(
    name: str, module: str, tensors: Tensors, bits: int
) -> tuple[tuple[int, ...], WeightForm | None]:
    """The shape of the weight once it is unpacked. `bits` is the config's, for a packed one."""
    dtype, shape = tensors[name]
    if dtype in FLOATS:
        return shape, None
    *stacked, rows, length = shape
    scale_name = next((module + end for end in _SCALES if module + end in tensors), None)
    scale = tensors[scale_name] if scale_name else None
    if dtype == "F8_E4M3":
        return shape, _fp8_form(name, shape, scale_name or "", scale)
    if name.endswith("_blocks") and stacked:  # MXFP4: two values in a byte
        return (*stacked, 2 * rows * length), PACKED
    if name.endswith(".qweight") and scale and scale.shape:  # GPTQ packs K, and AWQ packs N
        n = scale.shape[-1]
        return (*stacked, n, rows * 32 // bits if length == n else rows), PACKED
    if scale and dtype == "I32":
        return (*stacked, rows, length * 32 // bits), PACKED
    if scale and dtype in ("U8", "I8"):  # 4-bit values in signed bytes have a scale for each 32
        has_4_bits = dtype == "U8" or scale.shape[-2:] == (rows, length / 16)
        return (*stacked, rows, length * (1 + has_4_bits)), PACKED
    raise UnknownModelError(f"{quoted(name)} is packed, or of a type that is not read")


def _fp8_form(
    name: str, shape: tuple[int, ...], scale_name: str, scale: Tensor | None
) -> WeightForm:
    if scale is None:
        return FP8_WITHOUT_SCALES
    *stacked, n, k = shape
    sides = scale.shape[len(stacked) :]
    count = math.prod(sides)
    form = WeightForm(UNNAMED, scale_format="float" if scale.dtype in FLOATS else "e8m0")
    is_one_block = max(n, k) <= _SIDE and count == 1 and scale_name.endswith("_inv")
    if is_one_block or (count > 1 and sides == (-(-n // _SIDE), -(-k // _SIDE))):
        return form._replace(scale=BLOCK, block_size=(_SIDE, _SIDE))
    if count == 1 or sides in ((n,), (n, 1)):
        return form._replace(scale="tensor" if count == 1 else "row")
    if len(sides) != 2 or not count:
        raise UnknownModelError(f"the scales of {quoted(name)} do not fit it")
    return form._replace(block_size=(-(-n // sides[0]), -(-k // sides[1])))
