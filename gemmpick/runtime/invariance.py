"""Batch invariance: the classes of instances that give a row the same bits, at any count of rows.

A problem's class follows from its operation, its dtype and whether it has a bias. So it does not
change with M, nor with a layout or an alignment that M changes. Each class has a member that runs
every size and alignment. No member splits K, because the number of splits depends on M.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor

from gemmpick.core.dtypes import FP8
from gemmpick.core.errors import InputError
from gemmpick.core.instance import Instance
from gemmpick.core.key import DENSE
from gemmpick.kernels.common.tiles import Params
from gemmpick.runtime import hook, library, settings
from gemmpick.runtime.notices import warn_once


def _any_tile(params: Params) -> bool:
    return True


def _uses_wgmma(params: Params) -> bool:
    """A smaller tile gets another instruction, which may sum fp8 in another way."""
    rows = params["block_n" if params.get("swap") else "block_m"]
    return rows >= 64 and params["warps"] % 4 == 0


def _promotes_every_128(params: Params) -> bool:
    """A sum of fp8 moves to float32 after 128 of K, or after each step if that is shorter."""
    return _uses_wgmma(params) and params["block_k"] >= 128


def _fuses_scale_and_bias(params: Params) -> bool:
    """The other tiles add the bias in a branch, and so round the scaled sum first."""
    fuses = params.get("swap") or params.get("persistent") or params["block_n"] <= 64
    return _promotes_every_128(params) and bool(fuses)


class Members(NamedTuple):
    families: str  # separated by spaces, and without the name of their operation
    takes: Callable[[Params], bool] = _uses_wgmma  # of those families' Triton instances


_OF_16_BITS = "tiled swapped tma persistent_tma repacked cublaslt"
_OF_FP8 = "tiled swapped tma persistent_tma preshuffled warp_specialised"  # cuBLASLt's differ
CLASSES = {
    "16 bits": Members(f"{_OF_16_BITS} single_step", _any_tile),
    "16 bits with a bias": Members(_OF_16_BITS, _any_tile),  # `single_step` sums from the bias
    "float32": Members("tiled", _any_tile),  # one fused multiply-add after another
    "tf32": Members("tiled tma", _any_tile),
    "fp8": Members(_OF_FP8, _promotes_every_128),
    "fp8 with a bias": Members(_OF_FP8, _fuses_scale_and_bias),
    "block_scaled_mm": Members("tiled swapped tma warp_specialised"),
    "grouped_mm": Members("tiled swapped tma persistent"),
    "experts": Members("tiled swapped tma persistent warp_specialised"),
    "low_rank_update": Members("tiled", _any_tile),
}


def class_of(problem: Any) -> str:
    if problem.operation == "vllm_scaled_mm":  # whose key does not say whether there is a bias
        return "fp8 with a bias"
    if problem.operation != DENSE:
        return problem.operation.removeprefix("vllm_")
    if problem.dtype == "float32":
        return "tf32" if problem.variant.tf32 else "float32"
    return ("fp8" if problem.dtype == FP8 else "16 bits") + " with a bias" * bool(problem.bias)


def has_class(problem: Any) -> bool:
    """The operations of training have none. A weight's gradient is a sum over the whole batch."""
    return class_of(problem) in CLASSES


def is_member(instance: Instance, problem: Any) -> bool:
    """Whether it gives the bits of the problem's class, wherever it is legal."""
    families, takes = CLASSES[class_of(problem)]
    if instance.family.removeprefix(f"{problem.operation}_") not in families.split():
        return False
    if "split_k" in (params := instance.params):
        return False
    return library.is_tested() if library.is_library(instance) else takes(params)


def report_left_to_torch(problem: Any, reason: str, has_no_kernel: bool) -> None:
    """Raise, or only warn of a 16- or 32-bit product in a form that no kernel takes.

    Programs are full of those, and cannot avoid them. A product with no class only warns too.
    """
    if not all(size for name, size in problem.sizes_by_name.items() if name != "skew"):
        return  # an empty product has no bits
    is_torchs = problem.operation in (DENSE, "grouped_mm", "low_rank_update")
    is_plain = is_torchs and "float8" not in str(problem.kind)
    if has_class(problem) and not (has_no_kernel and is_plain):
        raise InputError(_cannot(problem, reason))
    warn_once(f"a product goes to torch and is not batch-invariant: {reason}")


def check_fallback(layer: str, x: Tensor, reason: str) -> None:
    """Before torch or transformers runs an fp8 layer or a layer of experts."""
    current = settings.current
    if current.batch_invariant and current.enabled and x.device.type == hook.DEVICE:
        raise InputError(_cannot(layer, reason))


def _cannot(subject: object, reason: str) -> str:
    return (
        f"{subject} cannot be batch-invariant: {reason}. "
        "To run it anyway, use gemmpick.configure(batch_invariant=False)"
    )
