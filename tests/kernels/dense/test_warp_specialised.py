from functools import partial

import pytest
import torch

import gemmpick
from gemmpick.core.problem import Problem, Variant
from gemmpick.kernels.backends.plan import INTERPRETED
from gemmpick.kernels.common.call import Call
from gemmpick.kernels.dense.families.warp_specialised import FAMILY
from gemmpick.kernels.dense.trial import DenseTrial
from gemmpick.selector.cards import H100
from tests.kernels.gluon_stand_in import run_on_cpu

CASES = {
    "row scales and a bias": (592, True, Variant("row", "bfloat16")),
    "fast, in panels": (640, False, Variant("tensor", "float16", True, preshuffled=True)),
    "fast, in one step": (48, True, Variant("row", "bfloat16", True)),
}


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("instance", FAMILY.instances, ids=str)
def test_two_blocks_walk_tiles_that_overhang_every_side(instance, case, device):
    k, bias, variant = CASES[case]
    call = Call.of(Problem(323, 400, k, dtype="float8_e4m3fn", bias=bias, variant=variant))
    assert instance.legality.admits(call.problem)
    plan = FAMILY.plan(instance.params, call, H100._replace(sms=2))
    run = partial(run_on_cpu, plan) if device == "cpu" else plan.runner(H100)
    assert DenseTrial(call.problem, 1, torch.device(device)).is_right(run)


@pytest.mark.skipif(not INTERPRETED, reason="a card runs it")
def test_the_interpreter_refuses_it_by_name():
    a, one = torch.ones(128, 128).to(torch.float8_e4m3fn), torch.ones(())
    with pytest.raises(ValueError, match="Gluon needs a card"):
        gemmpick.scaled_mm(a, a.t(), one, one, instance=FAMILY.instances[0].name)
