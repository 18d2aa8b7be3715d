"""The launches that run an instance on one of the six GEMMs."""

from gemmpick.core.dtypes import FULL_ALIGNMENT
from gemmpick.core.errors import InputError
from gemmpick.core.gpu import Gpu
from gemmpick.core.key import Key
from gemmpick.kernels.backends.launch import Launch, Matrix, Pointer, Size
from gemmpick.kernels.backends.triton_plan import TritonPlan
from gemmpick.kernels.common.division import reciprocal
from gemmpick.kernels.common.rounding import ceil_div
from gemmpick.kernels.common.scratch import Scratch
from gemmpick.kernels.common.tiles import Params
from gemmpick.kernels.experts.device.inputs import OFFSETS, PLACES
from gemmpick.kernels.experts.device.sorting import sorting_launches
from gemmpick.kernels.experts.device.summing import summing_launch
from gemmpick.kernels.experts.operands import ExpertsForm
from gemmpick.kernels.experts.problem import DOWN, GATE_UP, ExpertsGemm
from gemmpick.kernels.experts_training.device import PAIRS_OF_A_BLOCK, gated_gemm, sum_parts
from gemmpick.kernels.experts_training.operands import TrainingForm, TrainingOperands
from gemmpick.kernels.experts_training.operation import OPERATION
from gemmpick.kernels.experts_training.problem import (
    DOWN_INPUT,
    DOWN_WEIGHT,
    OF_WEIGHTS,
    TrainingGemm,
)
from gemmpick.kernels.grouped.device.gemm import Grouping, grouped_launch
from gemmpick.kernels.grouped.product import Gate, GroupedProduct
from gemmpick.kernels.grouped_gradient.device import OuterProducts
from gemmpick.kernels.grouped_gradient.space import launch_of


def _operand(name: str, dtype: str, alignment: int = FULL_ALIGNMENT) -> Pointer:
    return Pointer(TrainingOperands._fields.index(name), dtype, alignment)


_ORDER = _operand("order", "int32", 4)


def plan(params: Params, call: tuple[Key, TrainingForm | None], gpu: Gpu) -> TritonPlan:
    key, form = call[0], call[1] or TrainingForm()
    if reason := OPERATION.refusal(key):
        raise InputError(f"no kernel runs {key}: {reason}")
    gemm, scratch = TrainingGemm.of(key), Scratch(len(TrainingOperands._fields))
    a, b, c = (
        Matrix(_operand(name, gemm.dtype), rows, length, length, rows * length if batch else 0)
        for name, (*batch, rows, length) in zip("abc", gemm.shapes, strict=True)
    )
    if gemm.gemm in OF_WEIGHTS:
        outer = OuterProducts(gemm.pairs, gemm.experts, a, b, c.pointer, OFFSETS, top_k=gemm.top_k)
        is_down = gemm.gemm == DOWN_WEIGHT
        outer = outer._replace(a_order=_ORDER) if is_down else outer._replace(b_order=_ORDER)
        return TritonPlan((launch_of(params, outer, gpu),))
    n = gemm.intermediate if gemm.gemm in (GATE_UP, DOWN_INPUT) else gemm.hidden
    is_forward = gemm.gemm in (GATE_UP, DOWN)
    product = GroupedProduct(gemm.pairs, n, a.length, gemm.experts, a, b, c, is_forward)
    layer = ExpertsGemm(*gemm[:5], DOWN, gemm.dtype, gemm.dtype, gemm.skew)
    if gemm.gemm == GATE_UP:
        # With each pair as a token of its own, the sort gives the pair of each row.
        pairs = layer._replace(tokens=gemm.pairs, top_k=1)
        launches = sorting_launches(pairs, ExpertsForm(), _ORDER, scratch.take, gpu)
        product = product._replace(gate=Gate(form.activation))
        launches.append(_gated_launch(params, product, gemm, form, gpu))
    elif gemm.gemm == DOWN_INPUT:
        launches = _with_parts(_gated_launch(params, product, gemm, form, gpu), gemm, scratch)
    else:
        rows = scratch.matrix(gemm.dtype, gemm.pairs, n)
        launches = [
            grouped_launch(params, product._replace(c=rows), Grouping(OFFSETS), gpu),
            summing_launch(layer, ExpertsForm(), rows, c, gpu),
        ]
    return TritonPlan(tuple(launches), scratch.bytes)


def _gated_launch(
    params: Params, product: GroupedProduct, gemm: TrainingGemm, form: TrainingForm, gpu: Gpu
) -> Launch:
    """It has the grid and the arguments of the plain grouped kernel, and more."""
    plain = grouped_launch(params, product, Grouping(OFFSETS, _ORDER), gpu)
    arguments = plain.arguments | {
        "order": _ORDER,
        "by_top_k": reciprocal(gemm.top_k),
        "sums": _operand("sums", gemm.dtype),
        "weights": _operand("weights", "float32", 4),
        "weighted": _operand("weighted", gemm.dtype),
        "writes_weighted": Size(int(form.writes_weighted)),
        "parts": None,
        "ACTIVATION": form.activation,
    }
    return plain._replace(kernel=gated_gemm, arguments=arguments)


def _with_parts(gated: Launch, gemm: TrainingGemm, scratch: Scratch) -> list[Launch]:
    """Each column of tiles writes its part of the weights' gradient, and a kernel adds them up."""
    arguments = gated.arguments | {
        "parts": scratch.take("float32", gated.arguments["column_tiles"].value * gemm.pairs),
        "places": PLACES,
        "of_weights": _operand("of_weights", "float32", 4),
    }
    grid = ceil_div(gemm.pairs, PAIRS_OF_A_BLOCK.value), 1
    return [gated._replace(arguments=arguments), Launch(sum_parts, grid, arguments, 4)]
