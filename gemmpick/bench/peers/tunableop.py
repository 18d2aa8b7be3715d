"""torch's own call under TunableOp.

On CUDA, torch 2.11 to 2.13 give it one candidate, "Default", which is the call that torch makes
anyway. So each result says what was chosen.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch.cuda import tunable

from gemmpick.bench.peers.choice import Choice, PeerKernel, UnfitError
from gemmpick.core.gpu import Gpu
from gemmpick.core.problem import Problem
from gemmpick.kernels.common.product_trial import Operands
from gemmpick.kernels.dense.operands import vendor_product


def start() -> str:
    if tunable.is_enabled():
        raise UnfitError("PYTORCH_TUNABLEOP_ENABLED is set, so torch's own time is with TunableOp")
    if not tunable.tuning_is_enabled():
        raise UnfitError("PYTORCH_TUNABLEOP_TUNING forbids it to tune")
    return f"torch {torch.__version__}"


def tune(problem: Problem, gpu: Gpu, example: Operands) -> Choice:
    def run(operands: Operands) -> None:
        tunable.enable(True)
        try:
            vendor_product(operands, problem.variant.fast_accum)
        finally:
            tunable.enable(False)

    with TemporaryDirectory() as folder:
        tunable.set_filename(str(Path(folder, "results.csv")))  # it would read and write one here
        known = set(tunable.get_results())
        run(example)
    chosen = [result[2] for result in tunable.get_results() if result not in known]  # type: ignore[index]
    return Choice([PeerKernel(run, {"kernels": chosen})])
