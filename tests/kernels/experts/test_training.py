"""The six GEMMs of the experts in training, each against its trial."""

import pytest
import torch

from gemmpick.core.instance import VENDOR
from gemmpick.kernels.experts_training.operation import OPERATION
from gemmpick.kernels.experts_training.problem import GEMMS
from gemmpick.kernels.experts_training.space import SPACE
from tests.kernels.gluon_stand_in import runner
from tests.kernels.grouped.samples import GPU, one_of_each_path
from tests.products import DEVICE


def key_for(gemm, **changes):
    sizes = {"tokens": 70, "top_k": 2, "experts": 3, "hidden": 136, "intermediate": 136, "skew": 3}
    return OPERATION.problem(**sizes | changes, gemm=gemm, dtype="float16")


CASES = [
    (gemm, instance)
    for gemm in GEMMS
    for instance in one_of_each_path(SPACE.instances())
    if key_for(gemm).kind in instance.legality.kinds
]


@pytest.mark.parametrize(("gemm", "instance"), CASES, ids=str)
def test_each_path_on_ragged_tiles(gemm, instance):
    trial = SPACE.trial(key := key_for(gemm), 1, torch.device(DEVICE))
    assert trial.is_right(runner(SPACE.plan(instance, key, GPU), GPU))


@pytest.mark.parametrize("gemm", GEMMS)
def test_a_trial_passes_torch_and_fails_each_wrong_output(gemm):
    trial = SPACE.trial(key := key_for(gemm), 1, torch.device(DEVICE))
    run = SPACE.plan(VENDOR, key, GPU).runner(GPU)
    assert trial.is_right(run, rounds_once=False) and not trial.is_right(lambda given: None)
    for name, right in run(trial.sets[0]).items():
        wrong = {name: right * 1.1 if right.is_floating_point() else right + 1}
        assert not trial.is_right(lambda given, wrong=wrong: run(given) | wrong, False), name
