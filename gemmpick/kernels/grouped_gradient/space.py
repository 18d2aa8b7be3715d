"""The kernels of the weight gradient, and the plan that runs one."""

from torch import Tensor

from gemmpick.core.dtypes import FULL_ALIGNMENT
from gemmpick.core.errors import InputError
from gemmpick.core.gpu import Gpu
from gemmpick.core.key import Key
from gemmpick.kernels.backends.launch import Launch, Matrix, Pointer
from gemmpick.kernels.backends.triton_plan import TritonPlan
from gemmpick.kernels.common.call import Slot
from gemmpick.kernels.common.family import families_of, vendor_family
from gemmpick.kernels.common.tiles import Params, tiles
from gemmpick.kernels.grouped.call import GroupedOperands
from gemmpick.kernels.grouped.tiles import grouped_instance
from gemmpick.kernels.grouped_gradient.by_torch import outer_products_by_torch
from gemmpick.kernels.grouped_gradient.device import OuterProducts, outer_launch
from gemmpick.kernels.grouped_gradient.operation import OPERATION, sizes_of
from gemmpick.kernels.grouped_gradient.trial import GradientTrial
from gemmpick.kernels.space import KernelSpace

# A tile's sides are those of the weights, and its steps go over a group's rows.
TILED = tiles("64x128x32/3/4 128x128x32/4/4")
# Gluon's two groups of warps share a large tile, and take small ones in turns.
SHARED = tiles("128x256x64/4/4 256x128x64/4/4", tma=1, persistent=1, buffers=2)
IN_TURNS = tiles("128x128x64/4/4 128x128x64/5/4", tma=1, persistent=1, buffers=4)
TILES_OF_DIGESTS = tiles("64x128x32/3/4")
GLUON_TILES_OF_DIGESTS = tiles("128x256x64/4/4 128x128x64/4/4", tma=1, persistent=1, buffers=2)


def launch_of(params: Params, product: OuterProducts, gpu: Gpu) -> Launch:
    if "buffers" not in params:
        return outer_launch(params, product, gpu)
    # Here, so that the Triton kernel still runs under a Triton whose Gluon has changed.
    from gemmpick.kernels.grouped_gradient.warp_specialised import specialised_outer_launch

    return specialised_outer_launch(params, product, gpu)


def plan(params: Params, call: tuple[Key, tuple[int, int] | None], gpu: Gpu) -> TritonPlan:
    """The form has the strides of A's rows and of B's, which start on 16 bytes."""
    key, strides = call
    if reason := OPERATION.refusal(key):
        raise InputError(f"no kernel runs {key}: {reason}")
    dtype, (rows, groups, m, n) = str(key.as_dict()["dtype"]), sizes_of(key)
    a, b, c = (Pointer(at, dtype, FULL_ALIGNMENT) for at in (Slot.A, Slot.B, Slot.C))
    a_row, b_row = strides or (m, n)
    matrices = Matrix(a, rows, m, a_row, 0), Matrix(b, rows, n, b_row, 0)
    product = OuterProducts(rows, groups, *matrices, c, Pointer(Slot.BIAS, "int32", 4))
    return TritonPlan((launch_of(params, product, gpu),))


def _torchs(given: GroupedOperands) -> Tensor:
    return outer_products_by_torch(given.a, given.b, given.offsets, given.offsets_on_host)


_KINDS = OPERATION.kinds(*({"dtype": each} for each in OPERATION.dtypes))
_INSTANCES = [
    grouped_instance(f"{OPERATION.name}_{family}", params, _KINDS, {})
    for family, every in (("tiled", TILED), ("warp_specialised", SHARED + IN_TURNS))
    for params in every
]
_FAMILIES = vendor_family(lambda key: _torchs)
_FAMILIES |= families_of(_INSTANCES, plan, TILES_OF_DIGESTS, GLUON_TILES_OF_DIGESTS)
SPACE = KernelSpace(
    _FAMILIES, GradientTrial, [OPERATION.problem(rows=30000, groups=60, m=2048, n=520)]
)
