"""The launches that run an instance on one of the two GEMMs."""

from gemmpick.core.dtypes import FULL_ALIGNMENT
from gemmpick.core.errors import InputError
from gemmpick.core.gpu import Gpu
from gemmpick.core.key import Key
from gemmpick.kernels.backends.launch import Launch, Matrix, Pointer
from gemmpick.kernels.backends.triton_plan import TritonPlan
from gemmpick.kernels.block_scaled.device.packing import packing_launch
from gemmpick.kernels.common.scratch import Scratch
from gemmpick.kernels.common.tiles import Params
from gemmpick.kernels.experts.device.direct import direct_launch
from gemmpick.kernels.experts.device.gemv import gemv_launch
from gemmpick.kernels.experts.device.inputs import OFFSETS, PLACES, bias_of
from gemmpick.kernels.experts.device.quantising import quantising_launch
from gemmpick.kernels.experts.device.sorting import sorting_launches
from gemmpick.kernels.experts.device.summing import summing_launch
from gemmpick.kernels.experts.operands import ExpertsForm, ExpertsSlot
from gemmpick.kernels.experts.operation import OPERATION
from gemmpick.kernels.experts.problem import GATE_UP, ExpertsGemm
from gemmpick.kernels.grouped.device.gemm import Grouping, grouped_launch
from gemmpick.kernels.grouped.device.schedule import marking_launch, most_row_tiles
from gemmpick.kernels.grouped.product import BlockScales, GroupedProduct


def plan(params: Params, call: tuple[Key, ExpertsForm | None], gpu: Gpu) -> TritonPlan:
    key, form = call
    if reason := OPERATION.refusal(key):
        raise InputError(f"no kernel runs {key}: {reason}")
    gemm = ExpertsGemm.of(key)
    form = _with_strides(form or ExpertsForm(), gemm)
    a, c = (Pointer(at, gemm.out_dtype, FULL_ALIGNMENT) for at in (ExpertsSlot.A, ExpertsSlot.C))
    b, (b_batch, b_row, _) = Pointer(ExpertsSlot.B, gemm.element, FULL_ALIGNMENT), form.b_strides
    matrices = (
        Matrix(a, gemm.input_rows, gemm.k, gemm.k, 0),
        Matrix(b, gemm.matrix_rows, gemm.k, b_row, b_batch),
        Matrix(c, gemm.output_rows, gemm.n, gemm.n, 0),
    )
    if params["block_m"] == 1:
        return TritonPlan((gemv_launch(params, gemm, form, *matrices, gpu),))
    steps = _Steps(params, gemm, form, gpu)
    product = GroupedProduct(gemm.pairs, gemm.n, gemm.k, gemm.experts, *matrices)
    product = product._replace(bias=bias_of(gemm, form))
    (steps.gate_up if gemm.gemm == GATE_UP else steps.down)(product)
    return TritonPlan(tuple(steps.launches), steps.scratch.bytes)


def _with_strides(form: ExpertsForm, gemm: ExpertsGemm) -> ExpertsForm:
    down, across = gemm.scale_shape
    return form._replace(
        b_strides=form.b_strides or (gemm.matrix_rows * gemm.k, gemm.k, 1),
        scale_strides=form.scale_strides or (down * across, across, 1),
    )


class _Steps:
    """Gathers the launches of one GEMM, and the scratch memory that they pass on."""

    def __init__(self, params: Params, gemm: ExpertsGemm, form: ExpertsForm, gpu: Gpu) -> None:
        self._params, self._gemm, self._form, self._gpu = params, gemm, form, gpu
        self.launches: list[Launch] = []
        self.scratch = Scratch(ExpertsSlot.SCRATCH)

    def gate_up(self, product: GroupedProduct) -> None:
        """A packed instance copies the tokens into the sorted order, so that TMA can load them."""
        tokens, is_packed = (
            self.scratch.take("int32", product.rows),
            bool(self._params.get("packed")),
        )
        gemm, form = self._gemm, self._form
        if not self._params.get("direct"):
            self.launches += sorting_launches(gemm, form, tokens, self.scratch.take, self._gpu)
        if is_packed or gemm.is_scaled:
            product = self._pack(product, sorts=is_packed)
        self._multiply(product._replace(gate=form.gate), gather=None if is_packed else tokens)

    def down(self, product: GroupedProduct) -> None:
        rows = self.scratch.matrix(self._gemm.out_dtype, product.rows, product.n)
        if self._gemm.is_scaled:
            product = self._pack(product, sorts=False)
        self._multiply(product._replace(c=rows), gather=None)
        self.launches.append(summing_launch(self._gemm, self._form, rows, product.c, self._gpu))

    def _pack(self, product: GroupedProduct, sorts: bool) -> GroupedProduct:
        """Copies A in B's dtype, and gives the product of that copy."""
        gemm, rows = self._gemm, product.rows if sorts else product.a.rows
        copy = self.scratch.matrix(gemm.element, rows, product.k)
        of_copy = (
            self.scratch.take("float32", rows * gemm.scale_shape[1]) if gemm.is_scaled else None
        )
        launch = quantising_launch if gemm.is_by_channel else packing_launch
        self.launches.append(launch(product.a, copy, of_copy, PLACES if sorts else None, self._gpu))
        of_b = Pointer(ExpertsSlot.SCALE, "float32", 4), self._form.scale_strides
        scales = of_copy and BlockScales(of_copy, (1, rows), *of_b, gemm.is_by_channel)
        return product._replace(a=copy, scales=scales)

    def _multiply(self, product: GroupedProduct, gather: Pointer | None) -> None:
        params, gpu, height = self._params, self._gpu, self._params["block_m"]
        if params.get("direct"):
            self.launches.append(
                direct_launch(params, product, self._gemm, self._form, gather, gpu)
            )
            return
        if not params.get("specialised"):
            self.launches.append(grouped_launch(params, product, Grouping(OFFSETS, gather), gpu))
            return
        # Gluon is experimental and slow to import.
        from gemmpick.kernels.grouped.device.warp_specialised import specialised_launch

        marks = self.scratch.take("int32", most_row_tiles(product.rows, product.groups, height) + 1)
        self.launches.append(marking_launch(product, height, OFFSETS, marks, gpu))
        self.launches.append(specialised_launch(params, product, OFFSETS, marks, gpu))
