"""The kernels of dense GEMM."""

from collections.abc import Callable

from gemmpick.core.dtypes import FP8
from gemmpick.core.instance import Instance
from gemmpick.core.legality import Legality
from gemmpick.core.problem import Problem, Variant
from gemmpick.kernels.backends import cublaslt_plan
from gemmpick.kernels.common.call import Call
from gemmpick.kernels.dense.families import FAMILIES
from gemmpick.kernels.dense.families.cublaslt import described, drops_last_step
from gemmpick.kernels.dense.operands import DenseForm
from gemmpick.kernels.dense.operation import OPERATION
from gemmpick.kernels.dense.panels import is_worth_shuffling
from gemmpick.kernels.dense.sampling import GIANT
from gemmpick.kernels.dense.trial import DenseTrial
from gemmpick.kernels.space import KernelSpace

# What torch allows the library on Hopper: for a plain product, and with a bias or scales.
_PLAIN_WORKSPACE_BYTES, _FUSED_WORKSPACE_BYTES = 32 * 2**20, 2**20
_EXAMPLES = (
    Problem(1000, 2056, 4096, bias=True),
    Problem(17, 1001, 4097, 2, "cr", "float16"),
    Problem(30, 12, 50, 1000, "cc", "float16"),
    Problem(8, 2**22, 20, layout="rr", dtype="float32"),
    Problem(64, 64, 65536, dtype="float32", variant=Variant(tf32=True)),
    Problem(300, 1024, 4096, dtype=FP8, variant=Variant("row", "bfloat16")),
    Problem(8, 512, 1024, dtype=FP8, variant=Variant("tensor", "float16", True, preshuffled=True)),
)


class DenseSpace(KernelSpace):
    def call(self, problem: Problem, form: DenseForm | None) -> Call:
        return Call.of(problem, form.strides if form else None)

    def baseline(self, problem: Problem, form: DenseForm | None = None) -> Instance | None:
        """The first that cuBLASLt's heuristic names."""
        if not OPERATION.has_baseline(problem):
            return None
        is_fused = problem.bias or problem.variant.scale != "none"
        workspace = _FUSED_WORKSPACE_BYTES if is_fused else _PLAIN_WORKSPACE_BYTES
        configuration = cublaslt_plan.first_choice(problem, self.call(problem, form)[1:], workspace)
        if not configuration:
            return None
        kernel = described(configuration)
        is_wrong = drops_last_step(kernel, problem.k)  # then a selector passes torch over
        return kernel._replace(legality=Legality(kinds=())) if is_wrong else kernel

    def least_tile_area(self, problem: Problem) -> int:
        """A thin problem cannot fill a large tile."""
        return 128 * min(128, problem.m, problem.n) if is_giant(problem) else 0

    def binary_class(self, problem: Problem) -> object:
        return problem.kind, *(matrix.pointer for matrix in Call.of(problem)[1:])

    def as_run(self, problem: Problem, pick: Callable[[Problem], Instance]) -> Problem:
        """`preshuffle` leaves a weight plain where the picks would gain nothing."""
        if problem.variant.preshuffled and not is_worth_shuffling(problem.n, problem.k, pick):
            return OPERATION.plain_twin(problem)
        return problem


def is_giant(problem: Problem) -> bool:
    return problem.flops > 2 * GIANT


SPACE = DenseSpace(FAMILIES, DenseTrial, _EXAMPLES)
