"""The best of cuBLASLt's suggestions."""

from functools import partial
from importlib import metadata

from gemmpick.bench.peers.choice import Choice, PeerKernel, UnfitError
from gemmpick.core.gpu import Gpu
from gemmpick.core.problem import Problem
from gemmpick.kernels.common.call import Call
from gemmpick.kernels.common.product_trial import Operands

try:
    from gemmpick.kernels.backends import cublaslt
except ImportError as error:
    raise UnfitError(f"{error}: run `pip install nvmath-python`") from None

_COUNT = 8


def start() -> str:
    cublaslt.handle(0)
    binding = metadata.version("nvmath-python")
    return f"cuBLASLt {cublaslt.lt.get_version()}, nvmath-python {binding}"


def tune(problem: Problem, gpu: Gpu, example: Operands) -> Choice:
    matmul, candidates = cublaslt.Matmul(*Call.of(problem)), []
    for each in matmul.suggestions(_COUNT):
        needs = {"workspace_bytes": each.workspace_bytes, "waves": round(each.waves, 3)}
        candidates.append(PeerKernel(partial(matmul.run, each), each.configuration() | needs))
    if not candidates:
        raise UnfitError("it suggests no algorithm")
    return Choice(candidates)
