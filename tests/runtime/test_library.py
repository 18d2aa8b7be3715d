"""Picks among cuBLASLt's kernels, with a stand-in for the library, and on a card."""

import ctypes
import logging
import random
from contextlib import suppress
from itertools import count
from types import SimpleNamespace

import pytest
import torch

import gemmpick
from gemmpick.core.dtypes import FP8
from gemmpick.core.errors import UnavailableError
from gemmpick.core.instance import VENDOR
from gemmpick.core.problem import Problem, Variant
from gemmpick.kernels.backends import cublaslt_plan
from gemmpick.kernels.backends.plan import Prepared
from gemmpick.kernels.dense.space import SPACE
from gemmpick.kernels.versions import library_versions
from gemmpick.runtime import library, router, self_check, settings, warming
from gemmpick.runtime.selectors import card_of
from gemmpick.selector import Selector
from gemmpick.selector.file import SelectorFile
from tests.conftest import HAS_GPU
from tests.products import DEVICE, operands
from tests.runtime.picks import LARGE, SMALL_FP8, ran, same, whole

pytestmark = pytest.mark.filterwarnings("error:gemmpick")
ONE_DEVICE = 0 if HAS_GPU else -1
PROBLEM = Problem(128, 256, 64, dtype="float16")
EVERY = [each for each in SPACE.instances() if library.is_library(each)]
LEGAL = [each.name for each in EVERY if each.legality.admits(PROBLEM)]


def rank(*names, **fields):
    instances = tuple(map(settings.instance_of, names))
    file = SelectorFile.plain(card_of(ONE_DEVICE), instances, range(len(instances)))
    gemmpick.configure(selector=Selector(file._replace(**fields)))


def multiply():
    x, weight = whole(PROBLEM.m, PROBLEM.k), whole(PROBLEM.n, PROBLEM.k)
    same(gemmpick.linear(x, weight), x @ weight.t())
    [row] = gemmpick.coverage(reset=True)
    return str(row.instance), row.reason


@pytest.fixture
def loaded(monkeypatch):
    """A library whose kernels are `LARGE`. Their runners, which get scratch operands, are torch."""
    state, real = SimpleNamespace(lacks=(), wrong=(), runs=[]), SPACE.plan

    def plan(instance, problem, gpu, form=None):
        if not library.is_library(instance):
            return real(instance, problem, gpu, form)

        def prepared(*given):
            if instance.name in state.lacks:
                raise UnavailableError("no such kernel")
            return real(settings.instance_of(LARGE), problem, gpu, form).prepared(*given)

        def run(operands):
            state.runs.append(instance.name)
            operands.c.copy_(
                operands.a.float() @ operands.b.float() + (instance.name in state.wrong)
            )

        return SimpleNamespace(binaries=lambda _: [], prepared=prepared, runner=lambda _: run)

    monkeypatch.setattr(SPACE, "plan", plan)
    monkeypatch.setattr(cublaslt_plan, "is_available", lambda: True)
    monkeypatch.setattr(library, "is_tested", lambda: True)
    monkeypatch.setattr(self_check, "verdicts", {})
    return state


def test_a_missing_kernel_falls_to_the_next_pick_in_silence(loaded, monkeypatch):
    monkeypatch.setenv("GEMMPICK_STRICT", "1")
    loaded.lacks = LEGAL[:1]
    rank(*LEGAL[:2], LARGE, "torch")
    assert multiply() == (LEGAL[1], f"{LEGAL[0]} is not in the loaded library")


@pytest.mark.parametrize(
    ("others", "runs"), [((LARGE, "torch"), LARGE), (("torch", LARGE), "None")]
)
@pytest.mark.parametrize("cause", ["loaded library", "nvmath"])
def test_the_best_other_pick_follows_any_number_of_missing_ones(
    others, runs, cause, loaded, monkeypatch
):
    loaded.lacks = LEGAL
    monkeypatch.setattr(cublaslt_plan, "is_available", lambda: cause != "nvmath")
    rank(*LEGAL[:100], *others)
    instance, reason = multiply()
    assert len(LEGAL) > 100 and instance == runs and cause in reason


@pytest.mark.parametrize("shifted", [0, 1])
def test_a_scale_that_does_not_start_on_16_bytes_gets_the_next_pick(loaded, shifted):
    name = "cublaslt_64x64x128_c1x1_o3_fp8"
    rank(name, SMALL_FP8, "torch")
    a, b = operands(64, 64, 128, dtype=torch.float8_e4m3fn)
    scales = [torch.full((2,), 2.0, device=DEVICE)[int(each == shifted)] for each in range(2)]
    result = gemmpick.scaled_mm(a, b, *scales, out_dtype=torch.float16)
    same(result, (4 * a.float() @ b.float()).half())
    assert ran() == {SMALL_FP8: 1}
    with pytest.raises(ValueError, match="it needs scales that start on 16 bytes"):
        gemmpick.scaled_mm(a, b, *scales, out_dtype=torch.float16, instance=name)


@pytest.fixture
def refusing(loaded, monkeypatch):
    """A library that has every kernel, and launches none."""
    message = ctypes.create_string_buffer(b"cuBLASLt error 15 while launching a kernel")
    signature = ctypes.CFUNCTYPE(*[ctypes.c_void_p] * 5)
    start = signature(lambda *_: ctypes.addressof(message))
    launch = Prepared(ctypes.cast(start, ctypes.c_void_p).value, owned=start)
    plan = SimpleNamespace(binaries=lambda _: [], prepared=lambda *_: launch)
    monkeypatch.setattr(SPACE, "plan", lambda *_: plan)
    rank(LEGAL[0], "torch")


def test_torch_runs_a_call_that_the_library_refuses_at_launch(refusing):
    assert multiply() == multiply() == ("None", "cuBLASLt refused to launch the kernel")


def test_a_refusal_at_launch_is_reported_where_a_kernel_was_promised(refusing):
    with pytest.raises(ValueError, match="cuBLASLt refused to launch"):
        gemmpick.linear(whole(128, 64), whole(256, 64), instance=LEGAL[0])
    gemmpick.configure(batch_invariant=True)
    with pytest.warns(UserWarning, match="not batch-invariant: cuBLASLt refused to launch"):
        gemmpick.linear(whole(128, 64), whole(256, 64))


def test_no_more_than_three_picks_are_timed(loaded, monkeypatch):
    times = count(9, -1)
    monkeypatch.setattr(router, "do_bench", lambda *_, **__: next(times))
    rank(*LEGAL[:5], LARGE, "torch")
    gemmpick.configure(time_picks=True)
    assert multiply() == (LEGAL[2], f"the fastest of {', '.join(LEGAL[:3])}")


def test_the_selector_is_told_torchs_kernel_once_for_a_range(loaded, monkeypatch, caplog):
    asked, twin = [], settings.instance_of(LEGAL[0])
    monkeypatch.setattr(SPACE, "baseline", lambda problem, _: asked.append(problem) or twin)
    caplog.set_level(logging.DEBUG, "gemmpick")
    rank("torch", twin, measured={PROBLEM: 0})
    assert multiply() == (twin.name, "measured") and f"torch would run {twin}" in caplog.text
    gemmpick.linear(whole(127, 64), whole(256, 64))
    assert asked == [PROBLEM]


@pytest.mark.parametrize(("gain", "is_taken"), [(1.02, False), (1.2, True)])
def test_in_an_engine_a_small_gain_stays_with_torch(loaded, monkeypatch, gain, is_taken):
    monkeypatch.setattr(Selector, "predicted_us", lambda *_: [10 * gain, 10])
    rank(LEGAL[0], VENDOR)
    assert multiply() == (LEGAL[0], "picked")
    settings.overrides.add({"in_engine": True})
    assert multiply() == (LEGAL[0] if is_taken else "None", "picked")


def test_a_failure_to_ask_gives_no_baseline(loaded, monkeypatch):
    monkeypatch.setattr(SPACE, "baseline", lambda *_: 1 / 0)
    rank(LARGE, "torch")
    assert multiply() == (LARGE, "picked")


def test_the_library_is_not_opened_during_a_capture(monkeypatch):
    def baseline(m, is_capturing):
        monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: is_capturing)
        return library.baseline(PROBLEM._replace(m=m), ONE_DEVICE)

    monkeypatch.setattr(library, "INTERPRETED", False)
    monkeypatch.setattr(library, "_answered_on", set())
    monkeypatch.setattr(SPACE, "baseline", lambda *_: VENDOR)
    assert [baseline(1, True), baseline(2, False), baseline(3, True)] == [None, VENDOR, VENDOR]


def test_with_no_card_the_best_triton_kernel_is_compiled_whatever_leads_it(loaded):
    rank(*LEGAL[:40], "torch", LARGE)
    gpu = card_of(ONE_DEVICE)
    binaries = warming.binaries_of(settings.instance_of(LARGE), PROBLEM, gpu)
    assert warming.needed([PROBLEM], gpu) == binaries
    assert warming.needed([PROBLEM], gpu, ONE_DEVICE) == set()


def test_warm_up_launches_each_picked_kernel_once_and_compiles_the_next_pick(loaded, monkeypatch):
    monkeypatch.setattr(warming, "_MOST_M", 128)
    monkeypatch.setattr(warming, "_MOST_M_AHEAD", 128)
    rank(*LEGAL[:2], LARGE, "torch")
    assert gemmpick.warm_up([PROBLEM]) == gemmpick.warm_up([PROBLEM._replace(k=128)]) > 0
    assert LEGAL[0] in loaded.runs and len(set(loaded.runs)) == len(loaded.runs)
    loaded.lacks = LEGAL
    gemmpick.configure()  # drops every decision
    assert multiply()[0] == LARGE


def test_under_another_cublas_each_kernel_is_checked_alone(loaded, monkeypatch):
    monkeypatch.setattr(library, "is_tested", lambda: False)
    loaded.wrong = LEGAL[:1]
    rank(*LEGAL[:2], "torch")
    with pytest.warns(UserWarning, match=f"{LEGAL[0]} kernels failed their check.*cuBLAS 13.1"):
        assert multiply()[0] == LEGAL[1]
    assert set(loaded.runs) == set(LEGAL[:2])


def a_problem_for(instance):
    layout, dtype = instance.legality.kinds[0]
    variant = Variant("tensor", "bfloat16") if dtype == FP8 else Variant()
    return Problem(2**16, 2**16, 4096, layout=layout, dtype=dtype, variant=variant)


def test_every_kernel_has_a_small_problem():
    for instance in EVERY:
        small = self_check.small_problem(instance, a_problem_for(instance))
        assert instance.legality.admits(small) and small.bytes_moved < 2**24, instance


@pytest.mark.gpu
def test_kernels_of_every_kind_pass_their_check(monkeypatch):
    if not cublaslt_plan.is_available():
        pytest.skip("needs nvmath-python")
    monkeypatch.setattr(library, "is_tested", lambda: False)
    monkeypatch.setattr(self_check, "verdicts", {})
    for instance in random.Random(0).sample(EVERY, 60):
        with suppress(UnavailableError):
            self_check.family_failure(instance, a_problem_for(instance), card_of(0), 0)
    assert set(self_check.verdicts.values()) == {None} and len(self_check.verdicts) > 40


@pytest.mark.gpu
def test_the_library_names_torchs_kernel_and_its_own_version():
    if not cublaslt_plan.is_available():
        pytest.skip("needs nvmath-python")
    assert library.is_library(library.baseline(Problem(512, 4096, 4096), 0))
    assert library.is_tested() == library_versions()["cublas"].startswith("13.1.")
