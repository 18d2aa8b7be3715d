"""torch's own call, which goes to cuBLAS."""

from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import VENDOR
from gemmpick.kernels.backends.plan import TorchPlan
from gemmpick.kernels.common.call import Call
from gemmpick.kernels.dense.family import Family, Params
from gemmpick.kernels.dense.operands import as_matrices, vendor_product


def plan(params: Params, call: Call, gpu: Gpu) -> TorchPlan:
    fast_accum = call.problem.variant.fast_accum
    return TorchPlan(lambda operands: vendor_product(as_matrices(operands, call), fast_accum))


FAMILY = Family(VENDOR.family, (VENDOR,), plan)
