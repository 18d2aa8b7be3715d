"""Checking the launcher on small products, under a torch or Triton that we have not tested."""

import threading

import torch
import triton

from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import Instance
from gemmpick.core.problem import Problem
from gemmpick.kernels.backends.plan import INTERPRETED
from gemmpick.runtime import hook, settings
from gemmpick.runtime.notices import report_failure

PROBLEM = Problem(24, 40, 520, dtype="float16", bias=True)
# Between them, these take every kind of parameter, and scratch memory.
_NAMES = "split_k_32x32x64_s3_w4_k256_f2", "tma_64x64x64_s4_w4"
_VERSIONS = f"torch {torch.__version__} and Triton {triton.__version__}"

# The hook and the launcher rest on private interfaces, which have run on a card with these.
is_tested = INTERPRETED or (
    torch.__version__.startswith("2.11.") and triton.__version__.startswith("3.6.")
)
verdicts: dict[int, bool] = {}  # by device
_lock = threading.RLock()


def instances(gpu: Gpu) -> list[Instance]:
    return [each for each in map(settings.instance_of, _NAMES) if each.legality.fits(gpu)]


def passes(device: int, gpu: Gpu) -> bool:
    with _lock:
        if device not in verdicts:
            verdicts[device] = True  # for the check's own products
            hook.collect_counts()
            try:
                _check(torch.device("cpu" if INTERPRETED else device), gpu)
            except Exception as error:
                verdicts[device] = False
                cause = f"the launcher failed its check with {_VERSIONS}: {error}"
                report_failure(cause, "torch's kernels run")
            finally:
                hook.module().take_counts(False)  # they are not the program's
        return verdicts[device]


def _check(device: torch.device, gpu: Gpu) -> None:
    m, n, k = PROBLEM[:3]
    numbers = (torch.arange((m + n + 1) * k, device="cpu") ** 2 % 7 % 3 - 1).view(-1, k)
    a, b, bias = numbers[:m], numbers[m:-1].t(), numbers[-1, :n]
    operands = [x.to(device, torch.float16) for x in (bias, a, b)]
    for instance in instances(gpu):
        result = hook.call_as(settings.caller_naming(instance), torch.addmm, *operands)
        if not torch.equal(result.cpu().long(), a @ b + bias):
            raise RuntimeError(f"{instance} gave a wrong product")
