"""vLLM's experts, as an operation. Its keys are those of `experts`."""

from collections.abc import Sequence

from gemmpick.core.key import Key
from gemmpick.kernels.experts.operation import Experts
from gemmpick.kernels.experts.problem import GEMMS
from gemmpick.kernels.vllm.problems import EXPERTS


class VllmExperts(Experts):
    name = EXPERTS
    vendor_name = "vLLM"

    def parts_of_layer(self, problem: Key) -> Sequence[Key]:
        return [problem.resized(gemm=gemm) for gemm in GEMMS]


OPERATION = VllmExperts()
