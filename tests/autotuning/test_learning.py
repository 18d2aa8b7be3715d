"""`learn` from end to end, with a stand-in clock and the real worker."""

import dataclasses
import functools
import os
import subprocess
import sys
import threading
import time
import warnings

import pytest
import torch
import triton
import triton.language as tl

import gemmpick
from gemmpick import autotuning, dataset, experiments, selector
from gemmpick.autotuning import store
from gemmpick.autotuning.call import KernelCall
from gemmpick.autotuning.identity import instance_of
from gemmpick.autotuning.learning.benchmarker import SampleCall, UserKernelBenchmarker
from gemmpick.autotuning.learning.checking import OutputCheck
from gemmpick.autotuning.learning.pickling import pickled
from gemmpick.autotuning.learning.sampling import samples
from gemmpick.collect.source import Job
from gemmpick.core.errors import InputError
from tests.conftest import HAS_GPU, PYTHONPATH, ROOT

DEVICE = "cuda" if HAS_GPU else "cpu"
SIZES = {"n": [*range(10, 1000, 45)]}
FEW = [{"n": 100}, {"n": 700}]


@pytest.fixture
def untracked(monkeypatch):
    """Drawing a run's page takes longer than the rest of these tests."""

    class Store:
        def log(self, trained, path):
            return "run"

    monkeypatch.setattr("gemmpick.autotuning.learning.run.open_store", lambda uri: Store())


@triton.jit
def doubled(x):
    return 2 * x


@triton.jit
def double(x, y, n, BLOCK: tl.constexpr, FAULT: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    stop = n - 1 if FAULT == "skips" else n
    tl.store(y + at, doubled(tl.load(x + at, mask=at < n)), mask=at < stop)


def made(*extra, **options):
    """The kernel, its caller, and the list of what was timed in this process."""
    launched, timed = [], []

    def hook(given):
        launched.append((given["n"], given["BLOCK"], given["FAULT"]))
        if given["FAULT"] == "exits" and given["n"] > 500:
            os._exit(9)
        if given["FAULT"] == "hangs" and not given["warmup"]:
            time.sleep(3600)

    def clock(launch, quantiles):
        if not hasattr(launch, "seen"):
            launch()
            launch.seen = launched[-1]
        timed.append(launch.seen)
        n, block, fault = launch.seen
        return 1e-4 if fault else 1e-3 * triton.cdiv(n, block) * (1 + block / 64)

    pairs = [(64, ""), (256, ""), (1024, ""), *extra]
    configs = [triton.Config({"BLOCK": b, "FAULT": fault}, pre_hook=hook) for b, fault in pairs]
    kernel = gemmpick.autotune(configs, ["n"], **{"do_bench": clock} | options)(double)

    @functools.cache  # which pickle alone could not send to the worker
    def device():
        return DEVICE

    def call(n, dtype=torch.float32):
        x = torch.randn(n, device=device(), dtype=dtype)
        y = torch.empty_like(x)
        kernel[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](x, y, n)
        return y

    return kernel, call, timed


def reference(n):
    return 2 * torch.randn(n, device=DEVICE)


def block_at(kernel, call, n):
    call(n)
    return kernel.best_config.kwargs["BLOCK"]


def test_after_learn_new_keys_run_the_best_config_with_no_timing(tmp_path, monkeypatch):
    from mlflow import MlflowClient

    kernel, call, timed = made()
    result = kernel.learn(call, SIZES, reference=reference, out=tmp_path / "own.json")
    assert [block_at(kernel, call, n) for n in (33, 222, 950)] == [64, 256, 1024]
    assert not timed
    assert result.evaluation.scored_on == "held_out"
    assert selector.load(result.path).pick_for(n=950).params["BLOCK"] == 1024
    run = MlflowClient(f"sqlite:///{tmp_path}/gemmpick/mlflow.db").get_run(result.run_id)
    assert run.data.metrics["efficiency.mean"] == result.evaluation.efficiency.mean

    kernel, call, timed = made()  # as in a later process
    assert block_at(kernel, call, 951) == 1024 and not timed
    with pytest.warns(UserWarning, match="saw no such key.*x:float16"):
        call(951, torch.float16)
    assert timed

    def warns_once_and_tunes(cause, *extra, **options):
        _, call, timed = made(*extra, cache_results=False, **options)
        with pytest.warns(UserWarning, match=cause) as caught:
            call(5), call(6)
        assert len([each for each in caught if each.category is UserWarning]) == 1 and timed

    warns_once_and_tunes("other configs", (128, ""))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "another user"))
    kernel, call, timed = made(selector=result.path)
    assert block_at(kernel, call, 952) == 1024 and not timed
    warns_once_and_tunes("other configs", (128, ""), selector=result.path)
    warns_once_and_tunes("No such file", selector=tmp_path / "absent.json")
    other = store.INTERPRETER._replace(name="other")
    monkeypatch.setattr("gemmpick.autotuning.store.current_gpu", lambda: other)
    warns_once_and_tunes("is for the", selector=result.path)


def test_configs_that_are_wrong_crash_or_hang_are_never_run_again(tmp_path, untracked):
    faults = (512, "skips"), (512, "exits"), (512, "hangs"), (48, "")
    kernel, call, _ = made(*faults)
    with pytest.warns(UserWarning) as caught:
        result = kernel.learn(call, FEW, reference=reference, timeout=30 if HAS_GPU else 5)
    assert all(any(fault in str(each.message) for each in caught) for _, fault in faults[:3])
    stored = dataset.load(list(tmp_path.rglob("*.parquet")))
    assert len(stored.problems) == 2
    outcomes = {"ok", "wrong", "crashed", "timed_out", "infeasible"}
    assert set(stored.rows["outcome"]) == outcomes
    assert [each.params["FAULT"] for each in result.selector.rank_for(n=99, top=9)] == [""] * 3
    with pytest.warns(UserWarning, match="saw no such key"):
        call(600, torch.float16)  # tuned, and the clock favours the faulty ones
    assert kernel.best_config.kwargs["FAULT"] == ""
    kernel, call, _ = made(*faults, (128, ""))
    with pytest.warns(UserWarning, match="other configs"):
        call(600)
    assert kernel.best_config.kwargs["FAULT"] == ""


def test_an_interrupted_run_goes_on_and_skips_a_call_that_fails(untracked):
    class Watch(experiments.Progress):
        def advance(self, sweep):
            seen.append(sweep.problem.as_dict()["n"])
            if len(seen) == 1:
                raise KeyboardInterrupt

    seen, (kernel, call, _) = [], made()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with pytest.raises(KeyboardInterrupt):
            kernel.learn(call, FEW, progress=Watch())
        kernel.learn(call, [*FEW, {"n": -1}], progress=Watch())
    assert sorted(seen) == [100, 700]
    assert any("{'n': -1}: RuntimeError" in str(each.message) for each in caught)


def test_a_wrong_majority_does_not_outvote_the_right_configs(tmp_path, untracked):
    kernel, call, _ = made(*((block, "skips") for block in (32, 64, 128, 256)))
    with pytest.raises(InputError, match=r"different outputs.*reference="):
        kernel.learn(call, FEW)
    assert not list(tmp_path.rglob("selector-*"))


def edited(programs=triton.cdiv, **options):
    """A kernel whose wrapper has this grid. The source of `call` is always the same."""
    kernel, _, _ = made(**options)

    def call(n, dtype):
        y = torch.empty(n, device=DEVICE, dtype=dtype)
        kernel[lambda meta: (programs(n, meta["BLOCK"]),)](torch.ones_like(y), y, n)
        return y

    def learn(*sizes):
        def twos(n, dtype):
            return torch.full((n,), 2, dtype=dtype)

        values = {"n": sizes, "dtype": [torch.float16]}
        ranked = kernel.learn(call, values, reference=twos).selector.rank_for(n=300, top=9)
        return sorted(each.params["BLOCK"] for each in ranked)

    return learn


@pytest.mark.filterwarnings("ignore:left out")
def test_stored_keys_are_checked_again_so_a_ban_comes_and_goes_with_the_fault(untracked):
    def drops_tail(n, block):
        return max(1, n // block)

    def fitting(configs, given, **_):
        return [each for each in configs if each.kwargs["BLOCK"] != 256 or given["n"] % 256 == 0]

    assert edited()(320) == [64, 256, 1024]
    assert edited(drops_tail)(512) == [64, 1024]  # only the stored key shows the fault
    assert edited()(512) == [64, 256, 1024]
    assert edited(drops_tail)(320) == [64, 1024]
    pruning = {"early_config_prune": fitting}
    assert edited(drops_tail, prune_configs_by=pruning)(512) == [64, 256, 1024]


def test_learning_again_times_a_stored_key_only_if_its_grid_changed(tmp_path, untracked):
    def times_after(learn):
        learn(320)
        return dataset.load(list(tmp_path.rglob("*.parquet"))).rows["time_us"].tolist()

    def taking(ms):
        return {"do_bench": lambda launch, quantiles: ms}

    assert times_after(edited(**taking(1))) == times_after(edited(**taking(2))) == [1000] * 3
    assert times_after(edited(lambda n, block: n // block + 2, **taking(3))) == [3000] * 3


def test_damaged_files_of_an_earlier_run_are_measured_again(tmp_path, untracked):
    edited()(320)
    [path] = tmp_path.rglob("*.parquet")
    for each in path, path.with_suffix(".calls"):
        each.write_bytes(each.read_bytes()[:50])
    with pytest.warns(UserWarning, match="set aside"):
        assert edited()(320) == [64, 256, 1024]


def test_it_learns_configs_whose_hooks_are_not_functions(untracked):
    class Hook:
        def __call__(self, given, name=None):
            pass

    @dataclasses.dataclass(frozen=True)
    class Frozen(Hook):
        size: int

    hooks = Hook(), Hook(), Hook().__call__, functools.partial(Hook(), name="y"), Frozen(1)
    kernel, call, timed = made()
    kernel.configs = [triton.Config({"BLOCK": 64, "FAULT": ""}, pre_hook=hook) for hook in hooks]
    kernel.do_bench = lambda launch, quantiles: timed.append(launch) or 1.0
    assert len(kernel.learn(call, FEW).selector.file.instances) == 5
    call(5)
    assert not timed


@triton.jit
def shift(x, y, bias, bias_stride, n, BLOCK: tl.constexpr, HAS_BIAS: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(x + at, mask=at < n)
    if HAS_BIAS:
        value += tl.load(bias + at * bias_stride, mask=at < n)
    tl.store(y + at, value, mask=at < n)


@pytest.mark.filterwarnings("ignore:with fewer than 10")
def test_it_learns_through_heuristics_and_ships_for_optional_tensors(
    tmp_path, monkeypatch, untracked
):
    def shifted(**options):
        seen = []

        def clock(launch, quantiles):
            launch()
            return 1.0 if (seen[-1]["BLOCK"] == 256) == seen[-1]["HAS_BIAS"] else 2.0

        configs = [triton.Config({"BLOCK": block}, pre_hook=seen.append) for block in (128, 256)]
        keys = ["n", "bias_stride"]  # None or a number
        tuner = gemmpick.autotune(configs, keys, restore_value=["bias"], do_bench=clock, **options)
        kernel = triton.heuristics({"HAS_BIAS": lambda x: x["bias"] is not None})(tuner(shift))

        def call(n, has_bias):
            x, y = torch.ones(n, device=DEVICE), torch.empty(n, device=DEVICE)
            bias, stride = (x, 1) if has_bias else (None, None)
            kernel[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](x, y, bias, stride, n=n)
            return y

        return kernel, call

    def chosen(**options):
        kernel, call = shifted(**options)
        assert [call(150, has_bias)[0].item() for has_bias in (False, True)] == [1, 2]
        own = set(map(id, kernel.fn.configs))
        rows = (row for row in autotuning.coverage() if id(row.config) in own)
        return [(row.config.kwargs["BLOCK"], row.how) for row in rows]

    (folder := tmp_path / "shipped").mkdir()
    kernel, call = shifted()
    kernel.learn(call, {"n": [100, 200], "has_bias": [False, True]}, out=folder)
    learnt = [(128, "selector"), (256, "selector")]
    assert chosen() == learnt
    monkeypatch.setenv("GEMMPICK_AUTOTUNE", "predict")  # another rank may lack the installed one
    assert chosen() == [(128, "predicted")] * 2
    assert chosen(selector=folder) == learnt
    assert not hasattr(triton.heuristics({})(shift), "learn")


def test_mistakes_in_the_functions_are_named(untracked):
    kernel, call, _ = made()
    lock = threading.Lock()
    for function, options, cause in (
        (lambda n: torch.ones(n), {}, "does not launch the kernel"),
        (lambda n: call(n).sum().item(), {}, "must return the output"),
        (lambda size: call(size), {}, "nothing could be measured.*unexpected keyword"),
        (lambda n: lock and call(n), {}, "cannot send"),
        (call, {"reference": lambda n: -reference(n)}, "no config agrees with the reference"),
        (call, {"minutes": 0}, "minutes must be"),
    ):
        with pytest.raises(InputError, match=cause):
            kernel.learn(function, FEW, **options)


def test_the_spaced_timer_gets_calls_with_operands_of_their_own(monkeypatch):
    class Timer:
        def calibrate(self, calls):
            self.calls = calls

        def stopwatch(self, calls):
            assert len(calls) == self.calls
            return lambda: 50.0

    kernel, call, _ = made()
    kernel.has_own_clock, inputs, trial = False, set(), KernelCall.trial

    def watched(call, config):
        inputs.add(call.args[0].data_ptr())
        return trial(call, config)

    monkeypatch.setattr(KernelCall, "trial", watched)
    benchmarker = UserKernelBenchmarker.__new__(UserKernelBenchmarker)
    benchmarker.timer, benchmarker.clock = Timer(), lambda: (0, False)
    sample = SampleCall(pickled((call, None)), kernel.digest, None, {"n": 9})
    job = Job("key", tuple(map(instance_of, kernel.configs)))
    sweep = benchmarker.sweep_sample(sample, job, {})
    assert [each[1:4] for each in sweep.measurements] == [("ok", 50, 50)] * 3
    assert benchmarker.timer.calls == len(inputs) == 4


def test_without_a_reference_every_output_must_agree():
    def right(*outputs):
        check = OutputCheck(None, None)
        for name, values in enumerate(outputs):
            check.add(str(name), [torch.tensor(values)])
        return "".join(check.right("key"))

    assert right([1.0, 2.0], [1.0, 2.001]) == "01"
    for outputs in (
        ([1.0, 3.0], [1.0, 2.0], [1.0, 2.001]),
        ([1.0, torch.nan], [1.0, torch.nan], [1.0, 2.0]),
        ([1000], [1000], [1001]),
    ):
        with pytest.raises(InputError, match="reference="):
            right(*outputs)


def test_samples_stay_in_their_ranges_and_cover_small_sizes():
    space = {"rows": range(1, 65537), "cols": range(16, 32769, 16), "flag": (True, False)}
    drawn = [each for each, _ in zip(samples(space, 0), range(500), strict=False)]
    assert all(each[name] in space[name] for each in drawn for name in space)
    assert 100 < sum(each["rows"] < 256 for each in drawn) < 300
    assert len(list(samples({"a": [1, 2], "b": range(3)}, 0))) == 6
    for bad in ({"a": 3}, {"a": []}, {"a": "text"}, [], [3]):
        with pytest.raises(InputError):
            samples(bad, 0)


def test_the_example_learns_as_a_script(tmp_path):
    example = ROOT / "examples" / "learn_softmax.py"
    done = subprocess.run(
        [sys.executable, example, "--rows", "1", "--cols", "32"],
        env=os.environ | {"PYTHONPATH": PYTHONPATH},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "BLOCK: " in done.stdout
