"""What the collector times as vLLM's kernel computes the same as our kernels do."""

import pytest
import torch

from gemmpick.core.instance import VENDOR
from gemmpick.kernels import operation_named
from gemmpick.kernels.vllm.problems import BLOCK_SCALED, EXPERTS, SCALED, SCALES
from gemmpick.selector.cards import H100

SIZES = {"m": 5, "n": 256, "k": 384}
LAYER = {"tokens": 5, "top_k": 2, "experts": 4, "hidden": 256, "intermediate": 128}


@pytest.mark.parametrize(
    ("name", "named"),
    [
        *((SCALED, SIZES | {"scale": scale}) for scale in SCALES),
        (BLOCK_SCALED, SIZES),
        (BLOCK_SCALED, SIZES | {"baseline": "cutlass", "out_dtype": "float16"}),
        *(
            (EXPERTS, LAYER | {"gemm": gemm, "dtype": dtype})
            for gemm in ("gate_up", "down")
            for dtype in ("bfloat16", "float8_e4m3fn")
        ),
    ],
)
def test_it_passes_the_trials_check_and_a_kernel_that_does_nothing_fails(name, named):
    operation = operation_named(name)
    problem = operation.problem(**named)
    trial = operation.space.trial(problem, 1, torch.device("cpu"))
    trial.prepare()
    assert trial.is_right(operation.space.plan(VENDOR, problem, H100).runner(H100), False)
    assert not trial.is_right(lambda operands: None, False)
