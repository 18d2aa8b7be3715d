"""Binding an instance of dense GEMM to a call."""

from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import Instance
from gemmpick.kernels.backends.binary import Binary
from gemmpick.kernels.backends.plan import Prepared, Runner
from gemmpick.kernels.common.call import Call
from gemmpick.kernels.dense.families import FAMILIES


def prepared(
    instance: Instance,
    call: Call,
    gpu: Gpu,
    device: int,
    allowed: set[Binary] | None = None,
) -> Prepared | None:
    """For the current device. Compiles what it must, or gives None if that is not `allowed`."""
    plan = FAMILIES[instance.family].plan(instance.params, call, gpu)
    if allowed is not None and not allowed.issuperset(plan.binaries(gpu)):
        return None
    return plan.prepared(gpu, device)


def runner(instance: Instance, call: Call, gpu: Gpu) -> Runner:
    """For the current device. Compiles what it must. The caller has checked the legality.

    The operands give only addresses, and `call` says how the matrices lie there. So B may come as
    a weight, N by K, and A with any leading dimensions.
    """
    return FAMILIES[instance.family].plan(instance.params, call, gpu).runner(gpu)
