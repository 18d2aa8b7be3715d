"""The launches that run an instance on one of the two GEMMs."""

from gemmpick.core.dtypes import FULL_ALIGNMENT, ITEM_BYTES
from gemmpick.core.errors import InputError
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import Instance
from gemmpick.core.key import Key
from gemmpick.kernels.backends.launch import Launch, Matrix, Pointer
from gemmpick.kernels.backends.triton_plan import TritonPlan
from gemmpick.kernels.block_scaled.device.packing import packing_launch
from gemmpick.kernels.common.rounding import round_up
from gemmpick.kernels.dense.family import Params
from gemmpick.kernels.experts.device.gemv import gemv_launch
from gemmpick.kernels.experts.device.inputs import OFFSETS, PLACES
from gemmpick.kernels.experts.device.sorting import sorting_launches
from gemmpick.kernels.experts.device.summing import summing_launch
from gemmpick.kernels.experts.operands import ExpertsForm, ExpertsSlot
from gemmpick.kernels.experts.problem import GATE_UP, ExpertsGemm
from gemmpick.kernels.grouped.device.gemm import Grouping, grouped_launch
from gemmpick.kernels.grouped.device.schedule import marking_launch, most_row_tiles
from gemmpick.kernels.grouped.gluon import specialised_planner
from gemmpick.kernels.grouped.product import SCALE_BLOCK, BlockScales, GroupedProduct
from gemmpick.kernels.grouped.sizes import beyond_kernels

GEMV = "experts_gemv"
_SCRATCH_ALIGNMENT = 256


class _Scratch:
    def __init__(self) -> None:
        self.bytes = 0

    def take(self, dtype: str, count: int) -> Pointer:
        pointer = Pointer(ExpertsSlot.SCRATCH, dtype, FULL_ALIGNMENT, self.bytes)
        self.bytes += round_up(count * ITEM_BYTES.get(dtype, 4), _SCRATCH_ALIGNMENT)
        return pointer

    def matrix(self, dtype: str, rows: int, length: int) -> Matrix:
        return Matrix(self.take(dtype, rows * length), rows, length, length, 0)


def refusal(key: Key) -> str | None:
    gemm = ExpertsGemm.of(key)
    multiple = SCALE_BLOCK if gemm.is_scaled else FULL_ALIGNMENT // 2
    return beyond_kernels(gemm.pairs, gemm.experts, gemm.n, gemm.k, multiple)


def plan(instance: Instance, key: Key, gpu: Gpu, form: ExpertsForm) -> TritonPlan:
    if reason := refusal(key):
        raise InputError(f"{instance} cannot run {key}: {reason}")
    gemm, params = ExpertsGemm.of(key), instance.params
    form = _with_strides(form, gemm)
    rows = (gemm.tokens, gemm.pairs) if gemm.gemm == GATE_UP else (gemm.pairs, gemm.tokens)
    a = Matrix(Pointer(ExpertsSlot.A, gemm.out_dtype, FULL_ALIGNMENT), rows[0], gemm.k, gemm.k, 0)
    c = Matrix(Pointer(ExpertsSlot.C, gemm.out_dtype, FULL_ALIGNMENT), rows[1], gemm.n, gemm.n, 0)
    b_batch, b_row, _ = form.b_strides
    b = Matrix(
        Pointer(ExpertsSlot.B, gemm.dtype, FULL_ALIGNMENT), gemm.matrix_rows, gemm.k, b_row, b_batch
    )
    if instance.family == GEMV:
        return TritonPlan((gemv_launch(params, gemm, form, a, b, c, gpu),))
    scratch, product = _Scratch(), GroupedProduct(gemm.pairs, gemm.n, gemm.k, gemm.experts, a, b, c)
    launches = (_gate_up if gemm.gemm == GATE_UP else _down)(
        params, gemm, form, product, scratch, gpu
    )
    return TritonPlan(tuple(launches), scratch.bytes)


def _with_strides(form: ExpertsForm, gemm: ExpertsGemm) -> ExpertsForm:
    down, across = gemm.matrix_rows // SCALE_BLOCK, gemm.k // SCALE_BLOCK
    return form._replace(
        b_strides=form.b_strides or (gemm.matrix_rows * gemm.k, gemm.k, 1),
        scale_strides=form.scale_strides or (down * across, across, 1),
    )


def _gate_up(
    params: Params, gemm: ExpertsGemm, form: ExpertsForm, product: GroupedProduct,
    scratch: _Scratch, gpu: Gpu,
) -> list[Launch]:  # fmt: skip
    """A packed instance copies the tokens into the sorted order, so that TMA can load them."""
    tokens, is_packed = scratch.take("int32", gemm.pairs), bool(params.get("packed"))
    launches = sorting_launches(gemm, form, tokens, scratch.take, gpu)
    if is_packed or gemm.is_scaled:
        packing, product = _packed(gemm, form, product, is_packed, scratch, gpu)
        launches.append(packing)
    product = product._replace(activation=form.activation)
    return launches + _gemm(params, product, None if is_packed else tokens, scratch, gpu)


def _gemm(
    params: Params, product: GroupedProduct, gather: Pointer | None, scratch: _Scratch, gpu: Gpu
) -> list[Launch]:
    if not params.get("specialised"):
        return [grouped_launch(params, product, Grouping(OFFSETS, gather), gpu)]
    height = params["block_m"]
    marks = scratch.take("int32", most_row_tiles(product.rows, product.groups, height) + 1)
    return [
        marking_launch(product, height, OFFSETS, marks, gpu),
        specialised_planner()(params, product, OFFSETS, marks, gpu),
    ]


def _down(
    params: Params, gemm: ExpertsGemm, form: ExpertsForm, product: GroupedProduct,
    scratch: _Scratch, gpu: Gpu,
) -> list[Launch]:  # fmt: skip
    launches, rows = [], scratch.matrix(gemm.out_dtype, gemm.pairs, gemm.n)
    if gemm.is_scaled:
        packing, product = _packed(gemm, form, product, False, scratch, gpu)
        launches.append(packing)
    launches += _gemm(params, product._replace(c=rows), None, scratch, gpu)
    return [*launches, summing_launch(gemm, form, rows, product.c, gpu)]


def _packed(
    gemm: ExpertsGemm,
    form: ExpertsForm,
    product: GroupedProduct,
    sorts: bool,
    scratch: _Scratch,
    gpu: Gpu,
) -> tuple[Launch, GroupedProduct]:
    """The launch that copies A in B's dtype, and the product of that copy."""
    copy, scales = scratch.matrix(gemm.dtype, gemm.pairs if sorts else product.a.rows, gemm.k), None
    if gemm.is_scaled:
        of_a = scratch.take("float32", copy.rows * gemm.k // SCALE_BLOCK)
        of_b = Pointer(ExpertsSlot.SCALE, "float32", 4)
        scales = BlockScales(of_a, (1, copy.rows), of_b, form.scale_strides)
    of_copy, places = scales.a if scales else None, PLACES if sorts else None
    launch = packing_launch(product.a, copy, of_copy, places, gpu)
    return launch, product._replace(a=copy, scales=scales)
