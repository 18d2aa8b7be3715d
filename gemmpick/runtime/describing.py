"""Describing a call for the router: its problem, where its tensors lie, and what it asks for."""

from collections.abc import Hashable
from typing import NamedTuple

from gemmpick.core.dtypes import FULL_ALIGNMENT
from gemmpick.core.errors import InputError
from gemmpick.core.instance import Instance
from gemmpick.core.key import Key
from gemmpick.core.operation import AnyProblem
from gemmpick.core.problem import Problem
from gemmpick.kernels import operation_of
from gemmpick.kernels.backends.plan import INTERPRETED
from gemmpick.kernels.block_scaled.device.gemm import BlockForm
from gemmpick.kernels.dense.operands import DenseForm
from gemmpick.kernels.low_rank_update.device import UpdateForm
from gemmpick.runtime import settings
from gemmpick.runtime.hook.product import (
    ADDEND,
    FUNCTION,
    OFFSETS,
    OFFSETS_OF_K,
    SHIFTED_BIAS,
    Product,
)


class Request(NamedTuple):
    """One call of any operation."""

    problem: AnyProblem
    device: int
    form: Hashable = None  # what a plan depends on beside the problem, such as strides
    named: Instance | None = None  # by `instance=`
    obstacle: str | None = None  # why only torch can run these tensors
    typical: AnyProblem | None = None  # the last problem of its range, where that is known
    has_activation: bool = False  # which torch's kernel fuses, and ours do not


def request_of(product: Product, typical_sizes: tuple[int, ...]) -> Request:
    """For a call that the hook has read."""
    named, (m, n, k, batch) = settings.named_by.get(product.caller), typical_sizes
    if key := product.key:
        reason = key_obstacle(product, key)
        if not reason and INTERPRETED and product.out_dtype == "bfloat16":
            reason = "there are no kernels for bfloat16 here"
        return Request(key, product.device, _key_form(product), named, reason)
    problem = product.problem
    form = DenseForm(product.strides, product.bias != SHIFTED_BIAS, not product.has_shifted_scale)
    reason, typical = dense_obstacle(product, problem), problem.resized(m=m, n=n, k=k, batch=batch)
    return Request(problem, product.device, form, named, reason, typical, bool(product.activation))


def dense_obstacle(product: Product, problem: Problem) -> str | None:
    """Why only torch can run a dense product."""
    if product.obstacle:
        return product.obstacle
    if not product.has_known_dtypes or (INTERPRETED and product.dtype == "bfloat16"):
        return f"there are no kernels for {product.dtype} here"
    scale, out_dtype = problem.variant.scale, problem.variant.out_dtype
    # Whether torch takes these depends on its version, and a switch must not hide its error.
    is_rare = scale == "row" or (problem.bias and out_dtype == "float32")
    if product.caller < FUNCTION and scale != "none" and out_dtype != "bfloat16" and is_rare:
        return f"only gemmpick.scaled_mm picks for such a {problem.out_dtype} output"
    return operation_of(problem).refusal(problem)


def key_obstacle(product: Product, key: Key) -> str | None:
    """Why only torch can run a product of another operation than dense GEMM."""
    if product.obstacle:
        return product.obstacle
    try:
        settings.problem_of(key)
    except InputError as error:
        return f"for the kernels, {error}"
    if refusal := operation_of(key).refusal(key):
        return refusal
    if product.bias == ADDEND:  # whose factors may lie in any way
        return None
    if product.bias == OFFSETS_OF_K and product.layout != "cr":
        return "the groups divide K, which the kernels need to be neither matrix's contiguous side"
    if product.bias < OFFSETS and product.layout != "rc":
        return "the kernels need K to be the contiguous side of both matrices"
    if min(product.alignment) < FULL_ALIGNMENT:
        return "the kernels need rows that start on 16 bytes"
    return None


def _key_form(product: Product) -> Hashable:
    if product.bias == ADDEND:
        return UpdateForm(product.layout, product.alignment, product.strides, product.alpha_bits)
    (a_row, _), (b_row, b_group), (c_row, _) = product.strides
    if product.bias == OFFSETS_OF_K:
        return a_row, b_row
    if product.bias == OFFSETS:
        return a_row, b_row, b_group or b_row * product.sizes[2 if product.b_by_rows else 1], c_row
    scale_a, scale_b = product.block_scale_strides
    return BlockForm((a_row, b_row, c_row), scale_a, scale_b, bool(product.bias))
