"""Deciding, when the hook first sees a block-scaled or grouped product, which kernel runs it."""

import ctypes
from collections.abc import Hashable, Sequence
from functools import partial

import torch

from gemmpick.core.dtypes import FULL_ALIGNMENT
from gemmpick.core.errors import InputError
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import VENDOR
from gemmpick.core.key import Key
from gemmpick.kernels import operation_of
from gemmpick.kernels.backends.binary import Binary
from gemmpick.kernels.backends.launch import Descriptor, Pointer
from gemmpick.kernels.backends.plan import INTERPRETED, Prepared, prepared_plan
from gemmpick.kernels.backends.triton_plan import TritonPlan as Plan
from gemmpick.kernels.block_scaled.device.gemm import BlockForm
from gemmpick.runtime import choice, keyed, settings
from gemmpick.runtime.hook import Decision, Lasts
from gemmpick.runtime.hook.product import OFFSETS, Product
from gemmpick.runtime.notices import log, warn_once


def decide(product: Product, key: Key) -> Decision:
    """On the product's device."""
    named, reason = settings.named_by.get(product.caller), obstacle(product, key)
    if not reason and INTERPRETED and "bfloat16" in (product.dtype, product.out_dtype):
        reason = "there are no kernels for bfloat16 here"
    if named == VENDOR:
        decision = Decision(None, "named")
    elif reason:
        if named:
            raise InputError(f"{named} cannot run these tensors: {reason}")
        if settings.current.batch_invariant:
            warn_once(f"a product goes to torch and is not batch-invariant: {reason}", "bits")
        decision = Decision(None, reason, Lasts.RANGE)
    else:
        bind = partial(_prepared, product.device)
        decision = keyed.decide(key, product.device, named, (_form(product),), bind)
        if not (named or keyed.may_serve(operation_of(key).name, choice.card_of(product.device))):
            decision = decision._replace(lasts=Lasts.RANGE)
    log.info("%s: %s (%s)", key, decision.instance or VENDOR, decision.reason)
    return decision


def obstacle(product: Product, key: Key) -> str | None:
    """Why only torch can run it."""
    if product.obstacle:
        return product.obstacle
    try:
        settings.problem_of(key)
    except InputError as error:
        return f"for the kernels, {error}"
    if refusal := operation_of(key).space.refusal(key):
        return refusal
    if product.bias != OFFSETS and product.layout != "rc":
        return "the kernels need K to be the contiguous side of both matrices"
    if min(product.alignment) < FULL_ALIGNMENT:
        return "the kernels need rows that start on 16 bytes"
    return None


def _form(product: Product) -> Hashable:
    (a_row, _), (b_row, b_group), (c_row, _) = product.strides
    if product.bias == OFFSETS:
        return a_row, b_row, b_group or b_row * product.sizes[2 if product.b_by_rows else 1], c_row
    scale_a, scale_b = product.block_scale_strides
    return BlockForm((a_row, b_row, c_row), scale_a, scale_b, bool(product.bias))


def _prepared(device: int, plan: Plan, gpu: Gpu) -> Prepared:
    binaries = [Binary.of(launch, gpu.capability) for launch in plan.launches]
    return prepared_plan(plan, binaries, gpu, device, partial(_tensors_at, plan=plan))


def _tensors_at(addresses: Sequence[int], plan: Plan) -> list[torch.Tensor | None]:
    """Of one element each, since the interpreter reads only a tensor's address and dtype."""
    tensors: list[torch.Tensor | None] = [None] * len(addresses)
    for argument in (x for launch in plan.launches for x in launch.arguments.values()):
        at = argument.pointer if isinstance(argument, Descriptor) else argument
        if isinstance(at, Pointer) and at.slot < len(addresses) and addresses[at.slot]:
            dtype = getattr(torch, at.dtype)
            memory = (ctypes.c_char * dtype.itemsize).from_address(addresses[at.slot])
            tensors[at.slot] = torch.frombuffer(memory, dtype=dtype)
    return tensors
