"""cuBLASLt's algorithms for a call, through nvmath-python. Importing this needs that package.

cuBLASLt's matrices are column-major, so it is asked for C' = B'A': its first operand is our B.
"""

import ctypes
import threading
import weakref
from array import array
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import torch

from gemmpick.core.dtypes import DTYPES, FULL_ALIGNMENT, KERNEL_DTYPES
from gemmpick.core.errors import UnavailableError
from gemmpick.core.problem import Problem
from gemmpick.kernels.backends import launcher
from gemmpick.kernels.backends.launch import Matrix
from gemmpick.kernels.backends.plan import Prepared, allocator

lt = import_module("nvmath.bindings.cublasLt")
_cublas, _nvmath = import_module("nvmath.bindings.cublas"), import_module("nvmath")

_WORKSPACE_BYTES = 32 * 2**20  # the most that an algorithm may ask for
_ALLOCATED_ALIGNMENT = 256
_NOT_SUPPORTED = 15  # a cublasStatus_t
_FACTORS = np.array([1, 0], np.float32)
_ONE, _ZERO = _FACTORS.ctypes.data, _FACTORS[1:].ctypes.data
_TYPES = {name: _nvmath.CudaDataType[DTYPES[name].cuda] for name in KERNEL_DTYPES}
_NAMED_CODES = {
    "tile_id": lt.MatmulTile,
    "stages_id": lt.MatmulStages,
    "reduction_scheme": lt.ReductionScheme,
    "inner_shape_id": lt.MatmulInnerShape,
    "cluster_shape_id": lt.ClusterShape,
}
_NAMES_OF_CODES = {name: {x.value: x.name for x in own} for name, own in _NAMED_CODES.items()}


class Algorithm(NamedTuple):
    opaque: np.ndarray  # a cublasLtMatmulAlgo_t, which holds for one version of the library
    workspace_bytes: int
    waves: float
    address: int  # of `opaque`, which numpy takes a microsecond to tell

    @classmethod
    def of(cls, result: np.void, algorithm: np.void) -> "Algorithm":
        opaque = algorithm["data_"].copy()
        needs = int(result["workspace_size"]), float(result["waves_count"])
        return cls(opaque, *needs, opaque.ctypes.data)

    def configuration(self) -> dict[str, int | str]:
        """Every configuration attribute. A code goes by its name where the binding knows one."""
        found: dict[str, int | str] = {}
        for attribute in lt.MatmulAlgoConfigAttribute:
            value = np.zeros(1, lt.get_matmul_algo_config_attribute_dtype(attribute))
            written = np.zeros(1, np.uintp)
            buffer = value.ctypes.data, value.nbytes, written.ctypes.data
            lt.matmul_algo_config_get_attribute(self.address, attribute, *buffer)
            name, code = attribute.name.lower(), value.item()
            found[name] = _NAMES_OF_CODES.get(name, {}).get(code, code)
        return found


class Matmul:
    """The descriptors of one call, whose `matrices` are A, B and C."""

    def __init__(self, problem: Problem, *matrices: Matrix) -> None:
        variant = problem.variant
        self._problem, self._lock, self._bias_address = problem, threading.Lock(), 0
        kinds, operations = _cublas.ComputeType, _cublas.Operation
        is_tf32 = variant.tf32 and problem.dtype == "float32"
        compute = kinds.COMPUTE_32F_FAST_TF32 if is_tf32 else kinds.COMPUTE_32F
        inputs, output = _TYPES[problem.dtype], _TYPES[problem.out_dtype]
        self._types = compute, _TYPES["float32"], inputs, inputs, output, output
        self._operation = lt.matmul_desc_create(compute, _TYPES["float32"])
        weakref.finalize(self, lt.matmul_desc_destroy, self._operation)
        of_a, of_b = (operations.N if side == "r" else operations.T for side in problem.layout)
        self._set(TRANSA=of_b, TRANSB=of_a)
        if reserved := torch._C._get_sm_carveout_experimental():  # as torch's own calls do
            card = torch.cuda.get_device_properties(torch.cuda.current_device())
            self._set(SM_COUNT_TARGET=card.multi_processor_count - reserved)
        if problem.bias:
            self._set(EPILOGUE=lt.Epilogue.BIAS)
        if variant.scale != "none":
            self._set(FAST_ACCUM=variant.fast_accum)
            if problem.bias:  # for a float32 output, the default would be bfloat16
                self._set(BIAS_DATA_TYPE=_TYPES[problem.out_dtype])
        if variant.scale == "row":
            vectors = lt.MatmulMatrixScale.OUTER_VEC_32F
            self._set(A_SCALE_MODE=vectors, B_SCALE_MODE=vectors)
        self._a, self._b, self._c = (self._layout(each, problem.batch) for each in matrices)
        self._layouts = self._b, self._a, self._c, self._c

    def suggestions(self, count: int, workspace_bytes: int = _WORKSPACE_BYTES) -> list[Algorithm]:
        """Best first, on the current device. Empty where it cannot run the call."""
        numbers = self._problem.numbers
        starts = (int(numbers[f"start_{name}"]) for name in "abc")
        a, b, c = (_ALLOCATED_ALIGNMENT if x == FULL_ALIGNMENT else x for x in starts)
        # The heuristic looks at the alignment of these addresses, and does not follow them.
        if self._problem.bias and not self._bias_address:
            self._set(BIAS_POINTER=_ALLOCATED_ALIGNMENT)
        if self._problem.variant.scale != "none":
            self._set(A_SCALE_POINTER=_ALLOCATED_ALIGNMENT, B_SCALE_POINTER=_ALLOCATED_ALIGNMENT)
        results = np.zeros(count, lt.matmul_heuristic_result_dtype)
        found = np.zeros(1, np.int32)
        preference = lt.matmul_preference_create()
        try:
            _set_preference(
                preference,
                MAX_WORKSPACE_BYTES=workspace_bytes,
                MIN_ALIGNMENT_A_BYTES=b,
                MIN_ALIGNMENT_B_BYTES=a,
                MIN_ALIGNMENT_C_BYTES=c,
                MIN_ALIGNMENT_D_BYTES=c,
            )
            lt.matmul_algo_get_heuristic(
                handle(torch.cuda.current_device()), self._operation, *self._layouts,
                preference, count, results.ctypes.data, found.ctypes.data,
            )  # fmt: skip
        except lt.cuBLASLtError as error:
            if error.status != _NOT_SUPPORTED:
                raise
        finally:
            lt.matmul_preference_destroy(preference)
        return [
            Algorithm.of(each, each["algo"]) for each in results[: found[0]] if not each["state"]
        ]

    def configured(self, algorithm_id: int, **attributes: int | str) -> Algorithm | None:
        """For the current device. None where the library has no such kernel for this call."""
        checked, algorithm = (np.zeros(1, lt.matmul_heuristic_result_dtype) for _ in range(2))
        opaque, library = algorithm.ctypes.data, handle(torch.cuda.current_device())
        try:
            lt.matmul_algo_init(library, *self._types, algorithm_id, opaque)
            for name, value in attributes.items():
                code = _NAMED_CODES[name][value] if isinstance(value, str) else value
                _set_configuration(opaque, **{name.upper(): code})
            result = checked.ctypes.data
            lt.matmul_algo_check(library, self._operation, *self._layouts, opaque, result)
        except (lt.cuBLASLtError, KeyError):  # an older binding does not know every tile's name
            return None
        return None if checked[0]["state"] else Algorithm.of(checked[0], algorithm[0]["algo"])

    def run(self, algorithm: Algorithm, operands: Sequence[Any]) -> None:
        a, b, c = operands[:3]
        device = c.get_device()
        # From torch's allocator on each call, which makes it safe across streams and graphs.
        size = algorithm.workspace_bytes
        workspace = _workspaces(size, c.is_cuda)() if size else None
        with self._lock:  # the descriptor holds the addresses of the bias and the scales
            self._point_at(operands)
            try:
                lt.matmul(
                    handle(device), self._operation,
                    _ONE, b.data_ptr(), self._b, a.data_ptr(), self._a,
                    _ZERO, c.data_ptr(), self._c, c.data_ptr(), self._c,
                    algorithm.address, 0 if workspace is None else workspace.data_ptr(), size,
                    torch._C._cuda_getCurrentRawStream(device),
                )  # fmt: skip
            except lt.cuBLASLtError as error:
                if error.status != _NOT_SUPPORTED:
                    raise
                # `configured` has not seen the addresses, so the library may refuse only now.
                raise UnavailableError(f"cuBLASLt does not run it on {self._problem}") from None

    def prepared(self, algorithm: Algorithm, device: int) -> Prepared:
        """As `run`, for launcher.c, which sets the addresses of the bias and the scales."""
        descriptors = handle(device), self._operation, self._a, self._b, self._c, algorithm.address
        # In the order of their slots. The library's first operand is our B.
        pointers = "BIAS_POINTER", "B_SCALE_POINTER", "A_SCALE_POINTER"
        attributes = (lt.MatmulDescAttribute[name] for name in pointers)
        rest = algorithm.workspace_bytes, *attributes, device
        layout = array("Q", (*_functions(), *descriptors, *rest)).tobytes()
        start = launcher.module().START_LIBRARY
        return Prepared(start, layout, algorithm.workspace_bytes, (self, algorithm))

    def _point_at(self, operands: Sequence[Any]) -> None:
        *_, bias, scale_a, scale_b = operands
        if bias is not None and (address := bias.data_ptr()) != self._bias_address:
            self._set(BIAS_POINTER=address)
            self._bias_address = address
        if scale_a is not None and scale_b is not None:
            self._set(A_SCALE_POINTER=scale_b.data_ptr(), B_SCALE_POINTER=scale_a.data_ptr())

    def _set(self, **values: int) -> None:
        _set_operation(self._operation, **values)

    def _layout(self, matrix: Matrix, batch: int) -> int:
        # A lone row may have any stride, and cuBLASLt refuses one below its length.
        stride = matrix.row_stride if matrix.rows > 1 else max(matrix.row_stride, matrix.length)
        element = _TYPES[matrix.pointer.dtype]
        layout = lt.matrix_layout_create(element, matrix.length, matrix.rows, stride)
        weakref.finalize(self, lt.matrix_layout_destroy, layout)
        if batch > 1:
            _set_layout(layout, BATCH_COUNT=batch, STRIDED_BATCH_OFFSET=matrix.batch_stride)
        return layout


@cache
def handle(device: int) -> int:
    """Made on the current device, which must be `device`."""
    return lt.create()


@cache
def _functions() -> list[int]:
    """Addresses in the library that nvmath-python has loaded."""
    found = import_module("cuda.pathfinder").load_nvidia_dynamic_lib("cublasLt")
    library = ctypes.CDLL(found.abs_path)
    functions = library.cublasLtMatmul, library.cublasLtMatmulDescSetAttribute
    return [ctypes.cast(each, ctypes.c_void_p).value or 0 for each in functions]


@lru_cache(64)
def _workspaces(size: int, is_cuda: bool) -> Callable[[], torch.Tensor]:
    return allocator((size,), torch.uint8, is_cuda)


def _setter(kind: str, attributes: Any) -> Callable[..., None]:
    put, dtype_of = getattr(lt, f"{kind}_set_attribute"), getattr(lt, f"get_{kind}_attribute_dtype")

    @cache
    def typed(name: str) -> tuple[int, Any]:  # a ctypes value is quicker to make than an array
        return attributes[name], np.ctypeslib.as_ctypes_type(dtype_of(attributes[name]))

    def set_attributes(descriptor: int, **values: int) -> None:
        for name, value in values.items():
            attribute, c_type = typed(name)
            buffer = c_type(value)
            put(descriptor, attribute, ctypes.addressof(buffer), ctypes.sizeof(buffer))

    return set_attributes


_set_operation = _setter("matmul_desc", lt.MatmulDescAttribute)
_set_layout = _setter("matrix_layout", lt.MatrixLayoutAttribute)
_set_configuration = _setter("matmul_algo_config", lt.MatmulAlgoConfigAttribute)
_set_preference = _setter("matmul_preference", lt.MatmulPreferenceAttribute)
