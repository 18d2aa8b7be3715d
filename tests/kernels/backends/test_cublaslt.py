"""The real library's descriptors, read back and computed from where there is no card."""

import ctypes
from functools import partial
from importlib import import_module
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from gemmpick.core.errors import UnavailableError
from gemmpick.core.problem import Problem, Variant
from gemmpick.kernels.backends import cublaslt_plan
from gemmpick.kernels.common.call import Call
from gemmpick.kernels.dense.space import SPACE
from gemmpick.kernels.dense.trial import DenseTrial
from gemmpick.selector.cards import H100
from tests.bench.peers.problems import FP8, PROBLEMS

lt = pytest.importorskip("nvmath.bindings.cublasLt")
try:
    lt.get_version()
except RuntimeError as error:
    pytest.skip(f"cuBLASLt cannot be loaded: {error}", allow_module_level=True)
cublaslt = import_module("gemmpick.kernels.backends.cublaslt")

# The codes of library_types.h and cublas_api.h.
DTYPES = {0: torch.float32, 2: torch.float16, 14: torch.bfloat16, 28: torch.float8_e4m3fn}
FLOAT32, FAST_TF32 = 68, 77
INVALID_VALUE, NOT_SUPPORTED = 7, 15


def attribute(kind, names, descriptor, name):
    value = np.zeros(1, getattr(lt, f"get_{kind}_attribute_dtype")(names[name]))
    written = np.zeros(1, np.uintp)
    get = getattr(lt, f"{kind}_get_attribute")
    get(descriptor, names[name], value.ctypes.data, value.nbytes, written.ctypes.data)
    return value.item()


of_operation = partial(attribute, "matmul_desc", lt.MatmulDescAttribute)
of_layout = partial(attribute, "matrix_layout", lt.MatrixLayoutAttribute)
of_preference = partial(attribute, "matmul_preference", lt.MatmulPreferenceAttribute)


def at(address, dtype, shape, strides):
    count = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    memory = (ctypes.c_char * (count * dtype.itemsize)).from_address(address)
    return torch.frombuffer(memory, dtype=dtype).as_strided(shape, strides)


def matrix(address, layout):
    names = "TYPE", "BATCH_COUNT", "ROWS", "COLS", "STRIDED_BATCH_OFFSET", "LD"
    code, batch, rows, columns, offset, leading = (of_layout(layout, name) for name in names)
    assert of_layout(layout, "ORDER") == lt.Order.COL and leading >= rows
    return at(address, DTYPES[code], (batch, rows, columns), (offset, 1, leading))


def matmul(handle, operation, alpha, a, of_a, b, of_b, beta, c, of_c, d, of_d, *rest):
    """cublasLtMatmul as its header describes it."""
    setting, out = partial(of_operation, operation), matrix(d, of_d)
    left, right = matrix(a, of_a).double(), matrix(b, of_b).double()
    total = (left.mT if setting("TRANSA") else left) @ (right.mT if setting("TRANSB") else right)
    for side, shape in (("A", (out.shape[1], 1)), ("B", (1, out.shape[2]))):
        step = int(setting(f"{side}_SCALE_MODE") == lt.MatmulMatrixScale.OUTER_VEC_32F)
        if address := setting(f"{side}_SCALE_POINTER"):
            total *= at(address, torch.float32, shape, (step, step))
    assert [ctypes.c_float.from_address(each).value for each in (alpha, beta)] == [1, 0]
    if setting("EPILOGUE") == lt.Epilogue.BIAS:
        dtype = DTYPES.get(setting("BIAS_DATA_TYPE"), out.dtype)
        total += at(setting("BIAS_POINTER"), dtype, (out.shape[1], 1), (1, 1))
    out.copy_(total)


@pytest.fixture
def heuristic(monkeypatch):
    """Stands in for the two calls that need a card. Gives what the last query was told."""
    told = SimpleNamespace()

    def suggest(handle, operation, a, b, c, d, preference, count, results, found):
        told.compute = of_operation(operation, "COMPUTE_TYPE")
        told.fast_accum = of_operation(operation, "FAST_ACCUM")
        told.workspace = of_preference(preference, "MAX_WORKSPACE_BYTES")
        told.alignment = [of_preference(preference, f"MIN_ALIGNMENT_{x}_BYTES") for x in "ABCD"]
        kind = lt.matmul_heuristic_result_dtype
        array = np.frombuffer((ctypes.c_char * count * kind.itemsize).from_address(results), kind)
        array["state"][:-1] = NOT_SUPPORTED  # only the last is usable
        array["workspace_size"], array["waves_count"] = 4096, 0.5
        tile = np.array([lt.MatmulTile.TILE_64x32], np.uint32)
        last, name = array[-1:].ctypes.data, lt.MatmulAlgoConfigAttribute.TILE_ID
        lt.matmul_algo_config_set_attribute(last, name, tile.ctypes.data, tile.nbytes)
        ctypes.c_int.from_address(found).value = count

    monkeypatch.setattr(cublaslt, "handle", lambda device: 0)
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda device: 0, raising=False)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(lt, "matmul_algo_get_heuristic", suggest)
    monkeypatch.setattr(lt, "matmul", matmul)
    return told


@pytest.mark.parametrize("problem", PROBLEMS, ids=str)
def test_the_descriptors_describe_the_product(problem, heuristic):
    call = Call.of(problem)
    product, trial = cublaslt.Matmul(*call), DenseTrial(call.problem, 2, torch.device("cpu"))
    [algorithm] = product.suggestions(8)
    assert trial.is_right(partial(product.run, algorithm))
    assert heuristic.compute == (FAST_TF32 if problem.variant.tf32 else FLOAT32)
    assert heuristic.fast_accum == problem.variant.fast_accum


def test_a_suggestion_and_what_it_was_asked_for(heuristic):
    [algorithm] = cublaslt.Matmul(*Call.of(PROBLEMS[0].aligned((4, 16, 16)))).suggestions(8)
    assert heuristic.workspace == 2**25 and heuristic.alignment[1] == 4 < heuristic.alignment[0]
    assert (algorithm.workspace_bytes, algorithm.waves) == (4096, 0.5)
    configuration = algorithm.configuration()
    assert configuration["tile_id"] == "TILE_64x32" and {"id", "splitk_num"} < set(configuration)


@pytest.fixture
def as_on_a_card(heuristic, monkeypatch):
    monkeypatch.setattr(cublaslt_plan, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    return heuristic


def failing(status):
    def call(*arguments):
        raise lt.cuBLASLtError(status)

    return call


@pytest.mark.parametrize(
    ("details", "workspace"),
    [
        ({}, 2**25),
        ({"bias": True}, 2**20),
        ({"dtype": FP8, "variant": Variant("tensor", "bfloat16")}, 2**20),
    ],
)
def test_the_baseline_is_asked_for_with_torchs_workspace(details, workspace, as_on_a_card):
    baseline = SPACE.baseline(Problem(64, 64, 64, **details))
    assert (baseline.params["block_m"], baseline.params["block_n"]) == (32, 64)
    assert as_on_a_card.workspace == workspace


def test_no_baseline_where_torch_runs_more_or_the_library_refuses(as_on_a_card, monkeypatch):
    assert SPACE.baseline(Problem(64, 64, 64, 2, bias=True)) is None
    assert (
        SPACE.baseline(Problem(64, 64, 64, dtype=FP8, variant=Variant("row", "bfloat16"))) is None
    )
    monkeypatch.setattr(lt, "matmul_algo_get_heuristic", failing(INVALID_VALUE))
    assert SPACE.baseline(Problem(64, 64, 64)) is None


def test_a_kernel_that_is_refused_at_its_launch_is_unavailable(heuristic, monkeypatch):
    product = cublaslt.Matmul(*Call.of(PROBLEMS[0]))
    [operands] = DenseTrial(PROBLEMS[0], 1, torch.device("cpu")).sets
    monkeypatch.setattr(lt, "matmul", failing(NOT_SUPPORTED))
    with pytest.raises(UnavailableError):
        product.run(*product.suggestions(1), operands)


def test_the_binding_knows_every_code_that_the_family_names():
    problem = Problem(64, 512, 4096)
    for instance in SPACE.families["cublaslt"].instances:
        for name, value in SPACE.plan(instance, problem, H100).attributes.items():
            assert isinstance(value, int) or value in cublaslt._NAMED_CODES[name].__members__


@pytest.mark.gpu
@pytest.mark.parametrize("problem", PROBLEMS, ids=str)
def test_every_suggestion_on_a_card(problem):
    call = Call.of(problem)
    product, trial = cublaslt.Matmul(*call), DenseTrial(call.problem, 1, torch.device("cuda"))
    algorithms = product.suggestions(8)
    assert algorithms or problem.alignment
    for each in algorithms:
        assert trial.is_right(partial(product.run, each), rounds_once=False), each.configuration()
