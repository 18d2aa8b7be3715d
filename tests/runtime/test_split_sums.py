"""cuBLAS drops the end of some sums that it splits, and gemmpick never chooses such a kernel."""

import pytest
import torch

import gemmpick
from gemmpick.core.problem import Problem
from gemmpick.kernels.backends import cublaslt_plan
from gemmpick.kernels.dense.families.cublaslt import drops_last_step
from gemmpick.kernels.dense.space import SPACE
from gemmpick.runtime import hook, library, router, settings
from gemmpick.runtime.ranges import representative, weight_of
from gemmpick.runtime.selectors import card_of
from tests.runtime.picks import LARGE, ran, same, whole
from tests.runtime.test_library import EVERY, ONE_DEVICE, loaded, rank  # noqa: F401

RISKY_K = 1537  # three shares of 512 leave one term out
SPLIT = "cublaslt_64x64x64_c1x1_o3_k32_f1"


@pytest.fixture
def asked(monkeypatch):
    """The problems that a heuristic is asked about. It splits K in three, except where M is 24."""
    problems = []

    def first_choice(problem, *_):
        problems.append(problem)
        kernel = {"id": 66, "custom_option": 3, "splitk_num": 1 if problem.m == 24 else 3}
        return kernel | {"tile_id": "64x64", "cluster_shape_id": "1x1x1", "stages_id": "64xAUTO"}

    monkeypatch.setattr(cublaslt_plan, "first_choice", first_choice)
    rank("torch", LARGE)
    return problems


def gradient(k, m=16):
    a, b = whole(k, m).t(), whole(k, 16)
    same(gemmpick.matmul(a, b), (a.double() @ b.double()).half())
    return ran()


def test_a_weights_gradient_is_checked_at_its_own_k_though_torch_has_the_range(asked):
    assert [gradient(k) for k in (1600, RISKY_K, 1599)] == [{None: 1}, {LARGE: 1}, {None: 1}]
    assert [each.k for each in asked] == [1600, RISKY_K]


def test_a_size_that_is_not_at_risk_takes_its_ranges_decision_without_python(asked, monkeypatch):
    gradient(1600)
    monkeypatch.setattr(router, "decide", lambda *_: 1 / 0)
    assert gradient(1592) == {None: 1}


def test_torch_keeps_a_risky_k_that_it_does_not_split(asked):
    assert gradient(RISKY_K, m=24) == gradient(RISKY_K, m=24) == {None: 1}
    assert [each.k for each in asked].count(RISKY_K) == 1


def test_each_m_of_a_range_is_checked(asked):
    for m, runs in ((24, None), (23, LARGE)):
        gemmpick.linear(whole(m, RISKY_K), whole(16, RISKY_K))
        assert ran() == {runs: 1}


def test_a_batch_with_a_bias_and_a_fused_activation_are_checked(asked):
    with gemmpick.enable():
        torch.baddbmm(whole(16), whole(2, 16, RISKY_K), whole(2, RISKY_K, 16))
        torch._addmm_activation(whole(16), whole(16, RISKY_K), whole(RISKY_K, 16))
    assert ran() == {LARGE: 2}


def test_torch_is_not_chosen_for_a_risky_k_where_the_library_cannot_be_asked(monkeypatch):
    monkeypatch.setattr(cublaslt_plan, "first_choice", lambda *_: None)
    rank("torch", LARGE)
    assert [gradient(k) for k in (1600, RISKY_K)] == [{None: 1}, {LARGE: 1}]


def test_a_kernel_is_compiled_after_warm_up_sooner_than_let_torch_drop_terms(asked):
    problem = Problem(16, 16, RISKY_K, layout="cr", dtype="float16")
    router.warmed[weight_of(problem), card_of(ONE_DEVICE)] = set()
    assert gradient(RISKY_K) == {LARGE: 1}


def test_our_split_kernel_does_not_get_an_uneven_k_through_its_range(asked, loaded):  # noqa: F811
    rank(SPLIT, "torch", LARGE)
    assert [gradient(k, m=64) for k in (1600, 1592)] == [{SPLIT: 1}, {None: 1}]
    assert gradient(RISKY_K, m=64) == {LARGE: 1}


def test_no_split_kernel_of_ours_can_drop_terms():
    for name in (each.name for each in EVERY if "split_k" in each.params):
        instance = settings.instance_of(name)
        assert ("k%64", 0, 0) in instance.legality.bounds and instance.params["split_k"] <= 64


def test_every_k_that_a_plausible_split_would_cut_is_risky():
    is_risky, kernel = hook.module().is_risky_to_split, settings.instance_of(SPLIT)
    for splits in (2, 3, 16, 69, 132):
        split = kernel._replace(settings=(("block_k", 64), ("split_k", splits)))
        cut = [k for k in range(1280 * splits, 1408 * splits) if drops_last_step(split, k)]
        assert cut and all(map(is_risky, cut))
    assert not any(map(is_risky, (*range(1025), *range(0, 2**15, 64))))


@pytest.mark.gpu
def test_weight_gradients_that_torch_would_cut_are_right_on_a_card():
    if not cublaslt_plan.is_available():
        pytest.skip("needs nvmath-python")
    rank("torch", LARGE)
    sides = (256, 1024), (64, 64), (512, 520)
    problems = (
        Problem(m, n, k, layout="cr", dtype="float16")
        for k in range(256001, 254000, -1)
        for m, n in sides
    )
    cut = (each for each in problems if not SPACE.baseline(each).legality.admits(each))
    if not (problem := next(cut, None)):
        pytest.skip("this cuBLAS cuts none of these sums")
    for k in (representative(problem).k, problem.k):
        a, b = whole(k, problem.m).t(), whole(k, problem.n)
        a[:, :-256], a[:, -1], b[-1] = 0, 1, 1  # exact sums, all of which need the last term
        same(gemmpick.matmul(a, b), (a[:, -256:].double() @ b[-256:].double()).half())
    assert library.why_torch_is_unsafe(problem, 0, None) and ran()[LARGE]
