"""The kernels of the weight gradient."""

import pytest
import torch

from gemmpick.core.instance import VENDOR
from gemmpick.kernels.grouped.call import GroupedOperands
from gemmpick.kernels.grouped_gradient import by_torch
from gemmpick.kernels.grouped_gradient.operation import OPERATION
from gemmpick.kernels.grouped_gradient.space import SPACE
from tests.kernels.gluon_stand_in import runner
from tests.kernels.grouped.samples import GPU, one_of_each_path
from tests.products import DEVICE
from tests.runtime.picks import same, whole

M, N = 136, 264
PATHS = one_of_each_path(SPACE.instances())


def products(instance, a, b, ends):
    key = OPERATION.problem(rows=len(a), groups=len(ends), m=M, n=N, dtype="float16")
    c, offsets = a.new_full((len(ends), M, N), torch.nan), torch.tensor(ends, device=DEVICE).int()
    plan = SPACE.plan(instance, key, GPU, (a.stride(0), b.stride(0)))
    runner(plan, GPU)(GroupedOperands(a, b, c, offsets))
    return c


def expected(a, b, *spans):
    return torch.stack([a[slice(*x)].float().T @ b[slice(*x)].float() for x in spans]).half()


@pytest.mark.parametrize("instance", PATHS, ids=str)
def test_ragged_groups_read_only_their_own_rows(instance):
    a, b = whole(220, M + 8)[:, :M], whole(220, N + 16)[:, :N]
    a[70], b[70], a[199:], b[199:] = (torch.nan,) * 4
    wanted = expected(a, b, (0, 70), (70, 70), (70, 71), (71, 199))
    result = products(instance, a, b, [70, 70, 71, 199])
    same(result[[0, 1, 3]], wanted[[0, 1, 3]])
    assert result[2].isnan().all() and not result[1].any()


@pytest.mark.parametrize("instance", PATHS, ids=str)
def test_no_offsets_lead_outside_the_matrices(instance):
    a, b = whole(70, M), whole(70, N)
    wanted = expected(a, b, (0, 0), (0, 70), (0, 0), (4, 70))
    same(products(instance, a, b, [-3, 2**31 - 1, 4, 71]), wanted)


@pytest.mark.parametrize("instance", [VENDOR, PATHS[0]], ids=str)
def test_a_trial_passes_a_right_result_and_no_other(instance):
    key = OPERATION.problem(rows=40, groups=16, m=24, n=40, dtype="float16", skew=2)
    trial, run = (
        SPACE.trial(key, 1, torch.device(DEVICE)),
        SPACE.plan(instance, key, GPU).runner(GPU),
    )
    assert trial.is_right(run, instance != VENDOR)
    assert not trial.is_right(lambda given: run(given._replace(a=given.a * 1.05)))
    assert not trial.is_right(lambda given: None)


def test_the_way_that_a_capture_takes_gives_the_same():
    a, b, offsets = whole(20, 8), whole(20, 16), torch.tensor([5, 5, 18], device=DEVICE).int()
    a[18:] = torch.nan
    result = by_torch._masked_products(a, b, offsets, a.new_empty(3, 8, 16))
    same(result, expected(a, b, (0, 5), (5, 5), (5, 18)))
