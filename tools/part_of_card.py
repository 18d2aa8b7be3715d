"""Measuring on some of a card's SMs, in a CUDA green context. No setting of the card changes.

The part keeps all of the card's L2 and memory. cuBLAS and cuBLASLt are told its count of SMs.
"""

from dataclasses import dataclass
from importlib import import_module
from typing import Any

import torch

from gemmpick.collect.benchmarker import Benchmarker
from gemmpick.core.errors import InputError
from gemmpick.core.gpu import Gpu
from gemmpick.kernels.common.rounding import round_up

driver, cublas = import_module("cuda.bindings.driver"), import_module("nvmath.bindings.cublas")

_SMS = driver.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM
_CLUSTERED_SMS = 8  # the driver splits a card in such groups, or with the flag below in pairs
_IGNORE_SM_COSCHEDULING = 1  # the name of its enum differs between versions of the binding


@dataclass(frozen=True)
class PartOfCard:
    """Stands where `LiveSource` takes the class of a benchmarker."""

    sms: int
    build = staticmethod(Benchmarker.build)

    def __call__(self) -> Benchmarker:
        benchmarker = Benchmarker()
        whole = benchmarker.setup.gpu
        benchmarker.setup = benchmarker.setup._replace(gpu=with_sms(whole, self.sms))
        torch.cuda.synchronize()
        torch.cuda.set_stream(stream_on(self.sms))
        torch._C._set_sm_carveout_experimental(whole.sms - self.sms)
        # A plain product goes through cuBLAS, to which torch does not pass the carve-out.
        cublas.set_sm_count_target(torch.cuda.current_blas_handle(), self.sms)
        return benchmarker


def with_sms(whole: Gpu, sms: int) -> Gpu:
    """Under a name of its own, so that it is never taken for the card of that name."""
    tflops = round(whole.tflops * sms / whole.sms, 0)
    return whole._replace(name=f"{whole.name} (green context)", sms=sms, tflops=tflops)


def stream_on(sms: int) -> torch.cuda.Stream:
    """Its kernels run on so many of the first card's SMs, in a graph too."""
    [device] = _called(driver.cuDeviceGet, 0)
    [whole] = _called(driver.cuDeviceGetDevResource, device, _SMS)
    context = _green_context(device, whole, round_up(sms, _CLUSTERED_SMS), 0)
    if sms % _CLUSTERED_SMS:  # pairs that were taken from the whole card would fit few clusters
        [groups] = _called(driver.cuGreenCtxGetDevResource, context, _SMS)
        context = _green_context(device, groups, sms, _IGNORE_SM_COSCHEDULING)
    non_blocking = driver.CUstream_flags.CU_STREAM_NON_BLOCKING
    [stream] = _called(driver.cuGreenCtxStreamCreate, context, non_blocking, 0)
    return torch.cuda.ExternalStream(int(stream))


def _green_context(device: Any, resource: Any, sms: int, flags: int) -> Any:
    [part], *_ = _called(driver.cuDevSmResourceSplitByCount, 1, resource, flags, sms)
    if part.sm.smCount != sms:
        raise InputError(f"the driver gives {part.sm.smCount} SMs where {sms} were asked for")
    [description] = _called(driver.cuDevResourceGenerateDesc, [part], 1)
    usual = driver.CUgreenCtxCreate_flags.CU_GREEN_CTX_DEFAULT_STREAM
    return _called(driver.cuGreenCtxCreate, description, device, usual)[0]


def _called(function: Any, *arguments: object) -> list[Any]:
    status, *results = function(*arguments)
    if status:
        raise InputError(f"no green context can be made: {function.__name__} gave {status.name}")
    return results
