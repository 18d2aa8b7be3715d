"""GEMMPICK_AUTOTUNE, on kernels that use Triton's own decorator."""

import gc
import os
import subprocess
import sys
import warnings
import weakref

import pytest
import torch
import triton
import triton.language as tl
from triton.runtime.autotuner import Autotuner

from gemmpick import autotuning
from gemmpick.autotuning import choice, store
from gemmpick.bench.peers.isolation import isolated
from gemmpick.core.errors import InputError
from tests.autotuning.kernels import (
    DEVICE,
    Clock,
    add_one,
    call,
    configs,
    grid,
    how,
    timed_by_block,
)
from tests.conftest import PYTHONPATH
from tests.programs import report_of

pytestmark = pytest.mark.usefixtures("taken_over")
MANY = 32, 64, 128, 256, 512, 1024, 2048, 2, 4, 8


@pytest.fixture(params=["1", "predict"])
def mode(request, monkeypatch):
    monkeypatch.setenv("GEMMPICK_AUTOTUNE", request.param)
    return request.param


def tuned(blocks=(64, 128), **options):
    options = {"restore_value": ["x"], "do_bench": Clock()} | options
    return triton.autotune(configs(*blocks), ["n"], **options)(add_one)


def python(code, variable):
    env = os.environ | {"PYTHONPATH": PYTHONPATH, "GEMMPICK_AUTOTUNE": variable}
    return subprocess.check_output([sys.executable, "-c", code], env=env, text=True).split()


@pytest.mark.parametrize("imports", ["gemmpick, triton", "triton, gemmpick"])
def test_it_reaches_triton_whichever_is_imported_first(imports):
    code = f"import {imports}; print(hasattr(triton.runtime.Autotuner.run, '__wrapped__'))"
    assert python(code, "1") == ["True"]


@pytest.mark.parametrize("variable", ["", "0", "1"])
def test_torchs_entry_point_imports_no_triton_and_when_off_nothing_at_all(variable):
    code = "import sys, gemmpick; gemmpick._on_importing_torch(); print(*sys.modules)"
    loaded = python(code, variable)
    assert {"torch", "triton", "numpy"}.isdisjoint(loaded)
    assert any(name.startswith("gemmpick.") for name in loaded) == (variable == "1")


def test_few_configs_are_timed_and_a_later_process_times_none():
    first, later = tuned(MANY), tuned(MANY)
    assert call(first) == call(first) == call(later) == [1]
    assert (first.do_bench.calls, later.do_bench.calls) == (choice.SHORTLIST, 0)
    assert first.best_config == later.best_config
    assert (how(first), how(later)) == (["timed"], ["stored"])


@pytest.mark.usefixtures("known_order")
def test_timings_of_other_keys_lead_to_a_winner_that_the_prior_leaves_out():
    winners = []
    for n in range(100, 104):  # each in a process of its own
        kernel, _ = timed_by_block(lambda block: block, MANY)
        call(kernel, n)
        winners.append(kernel.best_config.kwargs["BLOCK"])
    assert winners[0] != 2 and winners[-1] == 2


@pytest.mark.usefixtures("known_order")
def test_a_prediction_ignores_stored_timings_and_the_order_of_the_list(tmp_path, monkeypatch):
    call(timed_by_block(lambda block: -block + 1000, MANY)[0])
    files = {path: path.read_bytes() for path in tmp_path.rglob("*.json")}
    monkeypatch.setenv("GEMMPICK_AUTOTUNE", "predict")
    for blocks, n in (MANY, 100), (MANY[::-1], 101):
        kernel, timed = timed_by_block(float, blocks)
        assert call(kernel, n) == [1]
        assert kernel.best_config.kwargs["BLOCK"] == 64 and not timed
        assert how(kernel) == ["predicted"]
    assert files and files == {path: path.read_bytes() for path in tmp_path.rglob("*.json")}


def test_a_prediction_runs_an_in_place_kernel_once_even_in_a_capture(monkeypatch):
    monkeypatch.setenv("GEMMPICK_AUTOTUNE", "predict")
    monkeypatch.setattr(choice, "is_capturing", lambda: True)
    kernel = tuned(restore_value=None)
    assert call(kernel) == [1] and how(kernel) == ["predicted"]


def test_only_the_first_call_at_a_key_is_reset_as_in_triton(mode):
    kernel = tuned(restore_value=None, reset_to_zero=["x"])
    assert [call(kernel, start=5), call(kernel, start=5)] == [[1], [6]]


def test_a_subclass_between_heuristics_is_reached_and_keeps_its_pruning(mode):
    class Own(Autotuner):
        def run(self, *args, **kwargs):
            self.has_run = True
            return super().run(*args, **kwargs)

        def prune_configs(self, kwargs):
            self.pruned_at = self.nargs["n"]
            return self.configs[2:]

    below = triton.heuristics({"EVEN": lambda given: given["n"] % given["BLOCK"] == 0})(add_one)
    kernel = Own(below, below.arg_names, configs(*MANY), ["n"], None, ["x"])
    assert call(triton.heuristics({"extra": lambda _: None})(kernel)) == [1]
    assert kernel.has_run and kernel.pruned_at == 100 and kernel.best_config in kernel.configs[2:]
    assert how(kernel) == ["timed" if mode == "1" else "predicted"]


def test_a_subclass_that_times_in_its_own_way_does_so():
    class Own(Autotuner):
        def _bench(self, *args, config, **meta):
            return [self.nargs["n"] / config.kwargs["BLOCK"]]

    kernel = Own(add_one, add_one.arg_names, configs(64, 256, 128), ["n"], None, None)
    assert call(kernel) == [1] and kernel.best_config.kwargs["BLOCK"] == 256


@triton.jit
def in_tuple(pair, n, BLOCK: tl.constexpr):
    tl.store(pair[0], BLOCK)


def test_a_config_that_the_program_puts_in_the_cache_is_used(mode):
    kernel, [own] = tuned(), configs(512)
    kernel.cache[100, "torch.float32"] = own
    assert call(kernel) == [1] and kernel.best_config is own
    assert how(kernel) == ["set by the program"]
    nested, x = triton.autotune(configs(64, 128), ["n"])(in_tuple), torch.zeros(1, device=DEVICE)
    nested.cache[1,] = own
    nested[grid]((x, x), 1)
    assert x.item() == 512


@pytest.mark.usefixtures("known_order")
def test_where_the_likeliest_configs_all_fail_the_next_ones_run(mode):
    kernel = tuned((58, 60, 62, 63, 65, 66, 68, 70, 72, 512))
    assert call(kernel) == [1] and kernel.best_config.kwargs["BLOCK"] == 512


@pytest.mark.usefixtures("known_order")
def test_a_config_that_stops_fitting_at_a_seen_key_gives_way_with_no_timing_or_reset(mode):
    def too_large(given):
        if given["BLOCK"] in tight:
            raise triton.OutOfResources(2, 1, "shared memory")

    tight, blocks, clock = set(), configs(64, 128, pre_hook=too_large), Clock(1.0, 2.0)
    kernel = triton.autotune(blocks, ["n"], reset_to_zero=["x"], do_bench=clock)(add_one)
    call(kernel)
    tight, calls = {64}, clock.calls
    assert call(kernel, start=5) == [6] and clock.calls == calls
    assert kernel.best_config is blocks[1] and how(kernel) == ["fallback"]
    tight = {64, 128}
    with pytest.raises(triton.OutOfResources):
        call(kernel)


@pytest.mark.usefixtures("known_order")
def test_a_config_that_does_not_fit_keeps_no_tensor_alive(mode, monkeypatch):
    def too_large(given):
        if given["BLOCK"] == 64:
            raise triton.OutOfResources(2, 1, "shared memory")

    monkeypatch.setattr(add_one, "run", lambda *_, **__: None)  # the interpreter makes cycles
    kernel = triton.autotune(configs(64, 128, pre_hook=too_large), ["n"], do_bench=Clock())(add_one)
    gc.disable()
    try:
        alive = weakref.ref(x := torch.zeros(100, device=DEVICE))
        kernel[grid](x, 100)
        del x
        assert alive() is None and kernel.best_config.kwargs["BLOCK"] == 128
    finally:
        gc.enable()


def test_an_error_that_is_not_a_configs_is_raised(mode):
    with pytest.raises(ZeroDivisionError):
        tuned()[lambda meta: (1 // 0,)](torch.zeros(100, device=DEVICE), 100)


def test_a_bad_value_is_named_at_each_launch(monkeypatch):
    monkeypatch.setenv("GEMMPICK_AUTOTUNE", "fast")
    for _ in range(2):
        with pytest.raises(InputError, match=r"GEMMPICK_AUTOTUNE must be 0, 1 or predict.*'fast'"):
            call(tuned())


def no_card():
    raise AssertionError("Torch not compiled with CUDA enabled")


@pytest.mark.parametrize(
    ("home", "name", "value", "cause"),
    [
        (triton, "__version__", "3.10.0+git1", "needs Triton 3.6 to 3.9"),
        (triton, "__version__", "3.5.1", "needs Triton 3.6 to 3.9"),
        (store, "current_gpu", no_card, "no CUDA device"),
    ],
)
def test_where_it_cannot_work_it_warns_once_and_triton_tunes(monkeypatch, home, name, value, cause):
    monkeypatch.setattr(home, name, value)
    kernels = tuned(MANY), tuned(MANY)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert list(map(call, kernels)) == [[1], [1]]
    assert sum(cause in str(each.message) for each in caught) == 1
    assert [kernel.do_bench.calls for kernel in kernels] == [len(MANY)] * 2


def test_a_peer_of_bench_is_tuned_by_triton(mode):
    with isolated():
        assert call(kernel := tuned(MANY)) == [1] and kernel.do_bench.calls == len(MANY)


def test_coverage_prints_each_kernel_with_its_config_and_key():
    call(tuned((256,)))
    call(tuned(), 77)
    lines = [" ".join(line.split()) for line in repr(autotuning.coverage()).splitlines()]
    name, options = "tests.autotuning.kernels.add_one", "num_warps=4 num_ctas=1 num_stages=3"
    assert f"{name} only config BLOCK=256 {options}" in lines
    assert f"{name} timed BLOCK=128 {options} 77, torch.float32" in lines


def test_with_the_real_compiler_the_shortlist_compiles_on_other_threads(tmp_path):
    report = report_of("tests.autotuning.compile_report", TRITON_CACHE_DIR=str(tmp_path / "cache"))
    timed, stored, predicted = (report[name] for name in ("timed", "stored", "predicted"))
    assert timed["compiled_on_main_thread"] == [False] * 5  # three of the eight do not compile
    assert timed["chosen"] == [32, 8, "timed"]
    assert timed["launches"] < 5 * 20  # Triton's clock would launch each over 100 times
    assert stored["chosen"] == [32, 8, "stored"] and predicted["chosen"] == [128, 4, "predicted"]
    for each in stored, predicted:
        assert (len(each["compiled_on_main_thread"]), each["launches"]) == (1, 1)
    assert report["in_the_programs_mode"]["chosen"] == [32, 8, "timed"]
    assert report["launchers_built_ahead"] == [True, False]
    assert report["compiled_by_warming_up"] == 2 and report["is_benchmarker_restored"]
