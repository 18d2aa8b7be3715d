"""The check of each family, under a torch or Triton that has not run on a card."""

import warnings

import pytest
import torch

import gemmpick
from gemmpick.core.instance import VENDOR
from gemmpick.core.problem import Problem
from gemmpick.kernels import OPERATIONS, operation_named
from gemmpick.runtime import fp8_linear, self_check, warming
from gemmpick.runtime.selectors import card_of
from tests.conftest import HAS_GPU
from tests.kernels.block_scaled.cases import OUT, expected, scaled
from tests.kernels.experts.layers import assert_right, exact_fp8, layer  # noqa: F401
from tests.operations import OF_GRADIENTS
from tests.products import DEVICE, FP8, matrix, operands
from tests.runtime import experts_picks
from tests.runtime.picks import LARGE, SMALL, ran, same, select, whole

ONE_DEVICE = 0 if HAS_GPU else -1


@pytest.fixture(autouse=True)
def untested(monkeypatch):
    monkeypatch.setattr(self_check, "is_tested", False)
    monkeypatch.setattr(self_check, "verdicts", {})


@pytest.fixture
def interpretable(monkeypatch):
    """Sizes that Triton's interpreter runs quickly."""
    monkeypatch.setattr(self_check, "_ROWS", (16,))
    monkeypatch.setattr(self_check, "_SIDES", (32, 128))


def dense(m=4, **options):
    x, weight = whole(m, 16), whole(8, 16)
    same(gemmpick.linear(x, weight, **options), x @ weight.t())


def dense_fp8():
    (a, b), one = operands(16, 32, 32, dtype=FP8), torch.ones((), device=DEVICE)
    same(gemmpick.scaled_mm(a, b, one, one, out_dtype=OUT), (a.float() @ b.float()).to(OUT))


def grouped():
    select("grouped_mm", "grouped_mm_tiled_64x128x64_s3_w4")
    a, b = whole(8, 16), whole(1, 16, 8)
    same(gemmpick.grouped_mm(a, b, torch.tensor([8], device=DEVICE).int()), a @ b[0])


def block_scaled():
    select("block_scaled_mm", "block_scaled_mm_swapped_16x64x256_s3_w4_swap")
    given = scaled(4, 32, 256)
    same(gemmpick.scaled_mm(*given, out_dtype=OUT), expected(*given))


def experts():
    experts_picks.select()
    given = layer(2, experts=2)
    assert_right(gemmpick.experts(**given), given)


def break_checks(monkeypatch, operation):
    """The kernels write nothing to the operands of a check, whose plan has no form."""
    space = operation_named(operation).space
    real = space.plan

    class Idle:
        def runner(self, gpu):
            return lambda operands: None

    monkeypatch.setattr(space, "plan", lambda *given: real(*given) if given[3:] else Idle())


CALLS = [
    (dense, "dense"),
    (dense_fp8, "dense"),
    (grouped, "grouped_mm"),
    (block_scaled, "block_scaled_mm"),
    (experts, "experts"),
]


@pytest.mark.parametrize("call", [call for call, _ in CALLS])
def test_a_sound_family_is_checked_once_and_in_silence(call, selected, interpretable, monkeypatch):
    with warnings.catch_warnings(action="error", category=UserWarning):
        call()
    assert set(self_check.verdicts.values()) == {None}
    assert None not in (calls := ran()) and calls.total() == len(self_check.verdicts)
    monkeypatch.setattr(self_check, "small_problem", lambda *_: pytest.fail("checked again"))
    gemmpick.configure()  # drops every decision
    call()


@pytest.mark.parametrize(("call", "operation"), CALLS)
def test_a_family_that_fails_is_not_used(call, operation, selected, interpretable, monkeypatch):
    break_checks(monkeypatch, operation)
    with pytest.warns(UserWarning, match=r"tiled|swapped.* failed their check.*Install torch 2"):
        call()
    rows = gemmpick.coverage()
    assert rows and all(not row.instance and "failed their check" in row.reason for row in rows)


def test_a_named_instance_of_a_family_that_fails_raises(interpretable, monkeypatch):
    break_checks(monkeypatch, "dense")
    with pytest.warns(UserWarning), pytest.raises(ValueError, match="failed their check"):
        dense(instance=LARGE)


def test_a_check_leaves_the_program_as_it_was(selected, interpretable, request):
    torch.backends.cuda.matmul.allow_tf32 = True
    request.addfinalizer(lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", False))
    experts_picks.select()
    given, device = layer(2, experts=2), torch.cuda if HAS_GPU else torch
    state = device.get_rng_state()
    with gemmpick.enable(), torch.autocast(DEVICE, torch.bfloat16):
        gemmpick.experts(**given)
    assert ran() == {experts_picks.TILED: 2}
    assert torch.equal(device.get_rng_state(), state) and torch.backends.cuda.matmul.allow_tf32


def test_a_capture_runs_torch_until_the_family_is_checked(selected, interpretable, monkeypatch):
    with monkeypatch.context() as capture:
        capture.setattr(self_check, "is_capturing", lambda: True)
        dense()
        with pytest.raises(ValueError, match="run the call once first"):
            dense(instance=SMALL)
    assert not self_check.verdicts and SMALL not in ran()
    dense()
    assert ran() == {SMALL: 1}


def test_warm_up_leaves_no_check_for_a_capture(interpretable, monkeypatch):
    select("grouped_mm", name := "grouped_mm_tiled_64x128x64_s3_w4")
    sizes = {"rows": 8, "groups": 1, "n": 8, "k": 16}
    gemmpick.warm_up([operation_named("grouped_mm").problem(**sizes, dtype="float16", layout="rr")])
    monkeypatch.setattr(self_check, "is_capturing", lambda: True)
    grouped()
    assert ran() == {name: 1}


def test_the_cache_holds_the_kernels_of_the_checks(selected):
    problem, gpu = Problem(4, 8, 16, dtype="float16"), card_of(ONE_DEVICE)
    space = operation_named("dense").space
    small = self_check.small_problem(instance := space.instance_named(SMALL), problem)
    assert warming.needed([problem], gpu) >= set(space.plan(instance, small, gpu).binaries(gpu))


@pytest.mark.parametrize("is_sound", [True, False])
def test_the_quantiser_of_fp8_layers_is_checked(is_sound, monkeypatch, recwarn):
    if not is_sound:
        monkeypatch.setattr(fp8_linear, "_quantiser", lambda *_: lambda given: given[2].zero_())
    values, scales = fp8_linear._quantised(x := matrix(3, 128, dtype=OUT))
    torch.testing.assert_close(values.float() * scales, x.float(), rtol=1 / 15, atol=0)
    assert [verdict is None for verdict in self_check.verdicts.values()] == [is_sound]
    assert any("failed their check" in str(each.message) for each in recwarn) != is_sound


def sampled_cases(name):
    """For each instance and kind, the first sampled problem that it can run.

    test_library.py covers every instance of the large family, of which this takes some.
    """
    operation, found = operation_named(name), {}
    every = enumerate(operation.space.instances())
    instances = [x for at, x in every if at % 40 == 0 or not operation.space.is_sampled(x)]
    dtypes = ("bfloat16", "float32", "float8_e4m3fn") if name == "dense" else operation.dtypes
    for problem in operation.sample(150, 0, dtypes):
        for instance in instances:
            if instance != VENDOR and instance.legality.admits(problem):
                found.setdefault((instance, problem.kind), problem)
    return [(instance, x) for (instance, _), x in found.items() if not operation.refusal(x)]


@pytest.mark.parametrize("name", OPERATIONS)
def test_the_problem_of_a_check_is_small(name):
    for instance, problem in sampled_cases(name):
        small = self_check.small_problem(instance, problem)
        assert instance.legality.admits(small) and small.kind == problem.kind
        assert operation_named(name).work(small).bytes_moved < 2**25, (instance, small)


@pytest.mark.gpu
@pytest.mark.parametrize("name", OPERATIONS)
def test_every_family_passes_its_check_on_a_card(name):
    space, gpu, seen = operation_named(name).space, card_of(0), set()
    for instance, problem in sampled_cases(name):
        case = instance.family, "float8" in str(problem)
        if case not in seen and space.is_available(instance) and instance.legality.fits(gpu):
            seen.add(case)
            assert self_check.family_failure(instance, problem, gpu, 0) is None
    least = 1 if name == "low_rank_update" else 2 if name in OF_GRADIENTS else 4
    assert len(self_check.verdicts) == len(seen) >= least
