"""What users can ask of the runtime, and what it tells them."""

import logging
import warnings

import pytest
import torch

import gemmpick
from gemmpick.core.errors import UnavailableError
from gemmpick.core.problem import Problem
from gemmpick.kernels.dense.space import SPACE
from gemmpick.runtime import router, selectors, settings
from gemmpick.selector import Selector, cards, installed
from tests.conftest import HAS_GPU
from tests.products import DEVICE, FP8, operands
from tests.runtime.picks import LARGE, SMALL, SMALL_FP8, names, ran, same, whole

PROBLEM = Problem(4, 8, 16, dtype="float16")


def multiply(m=4, **options):
    x, weight = whole(m, 16), whole(8, 16)
    same(gemmpick.linear(x, weight, **options), x @ weight.t())


def warnings_of_three_calls():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for m in (4, 5, 40):
            multiply(m)
    return [str(each.message) for each in caught if each.category is UserWarning]


def test_picks_are_logged_once_with_their_reasons(launches, caplog):
    caplog.set_level(logging.DEBUG, "gemmpick")
    multiply()
    multiply()
    # On a card, one more line names the kernel that torch would run.
    pick, reasons = (each for each in caplog.messages if "torch would run" not in each)
    assert pick == f"4x8x16 rc float16: {SMALL} (picked)"
    assert f"{SMALL}, {LARGE}, torch" in reasons and "m is 4: at most 16" in reasons


def test_settings_last_for_a_block(launches):
    multiply()
    with gemmpick.configure(pins={PROBLEM: LARGE}):
        multiply()
        multiply(5)
        with gemmpick.configure(enabled=False):
            multiply(instance=SMALL)
    multiply()
    assert names(launches) == [SMALL, LARGE, SMALL, SMALL]


def test_bad_settings_are_named_and_change_nothing(launches, tmp_path):
    with pytest.raises(ValueError, match="unknown instance 'nope'"):
        gemmpick.configure(enabled=False, pins={PROBLEM: "nope"})
    with pytest.raises(FileNotFoundError):
        gemmpick.configure(enabled=False, selector=tmp_path / "missing.json")
    gemmpick.configure(pins={PROBLEM: "tiled_16x32x32_s3_w2_fp32"})
    with pytest.raises(ValueError, match="cannot run 4x8x16"):
        multiply()


def test_environment(monkeypatch):
    monkeypatch.setenv("GEMMPICK_BATCH_INVARIANT", "1")
    monkeypatch.setenv("GEMMPICK_DISABLE", "0")
    assert settings._from_environment() == settings.Settings(batch_invariant=True)
    monkeypatch.setenv("GEMMPICK_DISABLE", "True")
    assert not settings._from_environment().enabled
    monkeypatch.setenv("GEMMPICK_DISABLE", "maybe")
    with pytest.raises(ValueError, match="GEMMPICK_DISABLE must be 0 or 1"):
        settings._from_environment()


def test_the_first_three_picks_are_timed_once(launches, monkeypatch):
    times = [3.0, 1.0, 2.0]
    monkeypatch.setattr(router, "do_bench", lambda work, **_: (work(), times.pop(0))[1])
    for _ in range(2):
        gemmpick.configure(time_picks=True)
        multiply()
    assert not times and names(launches) == [LARGE, LARGE]


def test_a_kernel_that_fails_to_compile_falls_back_with_one_warning(launches, monkeypatch):
    def failing(*_):
        raise RuntimeError("ptxas fatal")

    monkeypatch.setattr(SPACE, "plan", failing)
    [message] = warnings_of_three_calls()
    assert SMALL in message and "ptxas fatal" in message and ran() == {None: 3}
    monkeypatch.setenv("GEMMPICK_STRICT", "1")
    with pytest.raises(RuntimeError, match=r"ptxas fatal.*GEMMPICK_STRICT"):
        gemmpick.linear(whole(4, 32), whole(8, 32))


def test_an_instance_that_a_library_refuses_for_one_problem_runs_others(launches, monkeypatch):
    real = SPACE.plan

    def refusing(instance, problem, *rest):
        if (instance.name, problem.m) == (SMALL, 4):
            raise UnavailableError("no such kernel")
        return real(instance, problem, *rest)

    monkeypatch.setattr(SPACE, "plan", refusing)
    assert warnings_of_three_calls() == [] and names(launches) == [LARGE, SMALL, LARGE]


@pytest.mark.filterwarnings("ignore:.*need nvmath-python")
@pytest.mark.parametrize("shift", [0, 1])
def test_a_named_library_kernel_gives_way_to_torch_where_it_cannot_run(shift):
    name, x, weight = "cublaslt_128x64x64_c2x1_o3", whole(512, 64), whole(256, 64)
    bias = whole(256 + shift)[shift:]
    same(gemmpick.linear(x, weight, bias, instance=name), x @ weight.t() + bias)
    assert ran() == {
        name if SPACE.is_available(SPACE.instance_named(name)) and not shift else None: 1
    }


@pytest.mark.parametrize("by_rows", [False, True])
@pytest.mark.parametrize("instance", ["torch", SMALL_FP8])
def test_a_float32_output_takes_a_bias_on_every_kernel(instance, by_rows, monkeypatch):
    real = torch._scaled_mm

    def as_on_a_card(a, b, scale_a, scale_b, bias=None, **options):
        assert bias is None and (HAS_GPU or scale_a.numel() == 1)
        return real(a, b, scale_a, scale_b, **options)

    monkeypatch.setattr(torch, "_scaled_mm", as_on_a_card)
    (a, b), bias = operands(16, 32, 32, dtype=FP8), whole(32, dtype=torch.float32)
    shapes = [(16, 1), (1, 32)] if by_rows else [(), ()]
    of_a, of_b = (2.0 ** torch.randint(-2, 2, shape, device=DEVICE) for shape in shapes)
    options = {"bias": bias, "out_dtype": torch.float32, "instance": instance}
    same(
        gemmpick.scaled_mm(a, b, of_a, of_b, **options), a.float() @ b.float() * of_a * of_b + bias
    )
    assert ran() == {None if instance == "torch" else instance: 1}


def test_picks_are_not_timed_where_torch_is_to_be_deterministic(launches, monkeypatch):
    monkeypatch.setattr(router, "do_bench", lambda *_, **__: pytest.fail("timed"))
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: True)
    gemmpick.configure(time_picks=True)
    multiply()
    assert names(launches) == [SMALL]


@pytest.mark.shipped
def test_a_shipped_selector_from_other_versions_gives_no_warning(monkeypatch):
    monkeypatch.setattr(selectors, "INTERPRETED", False)
    monkeypatch.setattr(selectors, "library_versions", lambda: {"torch": "99.0"})
    with warnings.catch_warnings(action="error", category=UserWarning):
        shipped = selectors.selector_of("dense", cards.H100)
    assert shipped is installed.INSTALLED.serving(cards.H100) and shipped.file.about["versions"]


@pytest.mark.parametrize("variant", [gemmpick.Variant(), gemmpick.Variant("row")])
def test_a_pin_of_an_fp8_problem_has_the_defaults_of_pick(variant, launches):
    pinned = "tiled_64x64x128_s4_w4_fp8"
    gemmpick.configure(pins={Problem(16, 32, 32, dtype="float8_e4m3fn", variant=variant): pinned})
    scales = torch.ones(16, 1, device=DEVICE), torch.ones(1, 32, device=DEVICE)
    gemmpick.scaled_mm(*operands(16, 32, 32, dtype=FP8), *scales)
    assert names(launches) == [pinned] != [SMALL_FP8]


def test_a_pin_holds_in_a_range_that_goes_to_torch(launches):
    gemmpick.configure(pins={PROBLEM._replace(m=75): LARGE})
    for m in (74, 75, 76):
        multiply(m)
    assert launches == [(LARGE, PROBLEM._replace(m=75))]


def test_other_versions_warn_once_naming_both(launches, selector_file):
    digests = SPACE.digests()
    about = {"versions": {"torch": torch.__version__}, "family_digests": digests}
    gemmpick.configure(selector=Selector(selector_file._replace(about=about)))
    assert warnings_of_three_calls() == []
    about = {"versions": {"triton": "3.1.0"}, "family_digests": digests | {"tma": "0ld"}}
    gemmpick.configure(selector=Selector(selector_file._replace(about=about)))
    [message] = warnings_of_three_calls()
    assert "triton 3.1.0 (here 3." in message and f"0ld (here {digests['tma']})" in message


@pytest.mark.parametrize("borrows", [True, False])
def test_another_card_warns_once_naming_both(borrows, launches, selector_file):
    own = selector_file.gpu
    other = own._replace(name="Other", sms=114, capability=own.capability if borrows else 75)
    gemmpick.configure(selector=Selector(selector_file._replace(gpu=other)))
    [message] = warnings_of_three_calls()
    assert "Other" in message and own.name in message
    assert len(launches) == 3 * borrows
