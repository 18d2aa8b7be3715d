"""`gemmpick.autotune` with no selector, beside `triton.autotune`."""

import inspect
import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
import triton
import triton.language as tl
from torch.utils import _triton
from triton.tools.tensor_descriptor import TensorDescriptor

import gemmpick
from gemmpick.autotuning import choice, store
from gemmpick.autotuning.identity import instance_of, source_digest
from tests.autotuning.kernels import DEVICE, Clock, add_one, call, configs, grid
from tests.conftest import HAS_GPU, PYTHONPATH


def tuned(blocks=(64, 128), **options):
    options = {"restore_value": ["x"], "do_bench": Clock()} | options
    return gemmpick.autotune(configs(*blocks), ["n"], **options)(add_one)


def test_it_takes_tritons_arguments_in_their_order():
    theirs = list(inspect.signature(triton.autotune).parameters)
    assert list(inspect.signature(gemmpick.autotune).parameters)[: len(theirs)] == theirs


def test_hooks_pruning_and_heuristics_see_what_they_see_under_triton(monkeypatch):
    # On a card, compiling ahead calls a config's hook and the heuristics once more.
    monkeypatch.setattr(choice, "compile_at_once", lambda call, configs: None)

    def events(autotune):
        log = []

        def note(what, answer=None):
            def hook(*given, **keywords):
                names = [sorted(each) for each in given if isinstance(each, dict)]
                blocks = [each.get("BLOCK") for each in given if isinstance(each, dict)]
                log.append((what, names, blocks, sorted(keywords)))
                return answer and answer(*given, **keywords)

            return hook

        pruning = {
            "early_config_prune": note("prune", lambda all_configs, *_, **__: all_configs[1:]),
            "perf_model": note("model", lambda BLOCK, **_: BLOCK),
            "top_k": 2,
        }
        below = triton.heuristics({"EVEN": note("below", lambda a: a["n"] % a["BLOCK"] == 0)})
        kernel = autotune(
            configs(32, 64, 128, 256, pre_hook=note("config")),
            ["n"],
            pruning,
            pre_hook=note("pre"),
            post_hook=note("post"),
            do_bench=Clock(),
        )(below(add_one))
        above = triton.heuristics({"extra": note("above")})(kernel)
        results = [call(above, n) for n in (100, 100, 128)]
        chosen = {key: config.kwargs for key, config in kernel.cache.items()}
        return log, results, chosen, kernel.best_config.kwargs

    assert events(gemmpick.autotune) == events(triton.autotune)


def test_a_key_that_is_no_argument_is_ignored_or_refused_as_in_triton():
    def outcome(autotune):
        try:
            kernel = autotune(configs(64, 128), ["n", "m"], do_bench=Clock())(add_one)
        except ValueError as error:
            return str(error)
        return call(kernel), list(kernel.cache)

    assert outcome(gemmpick.autotune) == outcome(triton.autotune)


def test_the_only_config_that_pruning_leaves_runs_once_and_is_reset_as_in_triton():
    def results(autotune, **options):
        pruning = {"early_config_prune": lambda all_configs, *_, **__: all_configs[:1]}
        kernel = autotune(configs(64, 128), ["n"], pruning, do_bench=Clock(), **options)(add_one)
        return call(kernel, start=5), call(kernel, start=5)

    assert results(gemmpick.autotune) == ([6], [6])
    resetting = partial(results, reset_to_zero=["x"])
    assert resetting(gemmpick.autotune) == resetting(triton.autotune)


@pytest.mark.skipif(not hasattr(triton.knobs.autotuning, "listener"), reason="an older Triton")
def test_tritons_listener_hears_of_timed_and_of_stored_keys(monkeypatch):
    heard = []
    monkeypatch.setattr(triton.knobs.autotuning, "listener", lambda **given: heard.append(given))
    call(tuned()), call(tuned())
    assert [each["cache_hit"] for each in heard] == [False, True]
    assert all(each["fn"] is add_one and each["best_config"] == configs(128)[0] for each in heard)


def test_restore_value_takes_keywords_none_and_absent_arguments():
    kernel = tuned(restore_value=["x", "extra"], reset_to_zero=["extra"], do_bench=None)
    x = torch.zeros(100, device=DEVICE)
    for expected in (1, 2):
        kernel[grid](x=x, n=100, extra=None)
        assert x.unique().tolist() == [expected]
    assert call(kernel, 7) == [1]


def test_a_misspelt_argument_to_restore_is_named():
    with pytest.raises(ValueError, match="no argument 'y'"):
        tuned(restore_value=["y"])


def test_threads_that_tune_at_once_are_all_right_and_time_each_size_once():
    clock, barrier = Clock(), threading.Barrier(4)
    kernel = tuned((2048, 4096), do_bench=clock)

    def work(n):
        barrier.wait()
        return call(kernel, n)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, (100, 100, 5000, 70000))) == [[1]] * 4
    assert sorted(key[0] for key in kernel.cache) == [100, 5000, 70000]
    assert clock.calls == 6


def test_a_stored_key_is_not_timed_again_and_gives_the_same_result():
    first, second = (tuned(restore_value=None, reset_to_zero=["x"]) for _ in range(2))
    assert call(first, start=5) == call(second, start=5) == [1]
    assert (first.do_bench.calls, second.do_bench.calls) == (2, 0)
    assert second.best_config.kwargs == {"BLOCK": 128}


def test_another_key_dtype_list_of_configs_or_card_is_timed(monkeypatch):
    def timings(kernel, **given):
        call(kernel, **given)
        return kernel.do_bench.calls

    assert [timings(tuned()), timings(tuned())] == [2, 0]
    assert timings(tuned(), n=101) == timings(tuned(), dtype=torch.float16) == 2
    assert timings(tuned((64, 256))) == timings(tuned(cache_results=False)) == 2
    monkeypatch.setattr(store, "current_gpu", lambda: store.INTERPRETER._replace(name="other"))
    assert timings(tuned()) == 2


def test_the_source_digest_follows_callees_and_constants_and_not_comments(tmp_path):
    def digest(step=1, body="x + STEP", above=""):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.py"
        path.write_text(
            f"import triton\nimport triton.language as tl\n{above}STEP = tl.constexpr({step})\n"
            f"@triton.jit\ndef inner(x):\n    return {body}\n"
            "@triton.jit\ndef outer(x):\n    tl.store(x, inner(tl.load(x)))\n"
        )
        exec(compile(path.read_text(), path, "exec"), scope := {"__name__": "kernels"})
        return source_digest(scope["outer"])

    assert digest() == digest(body="x + STEP  # more", above="\n\n")
    assert len({digest(), digest(step=2), digest(body="x - STEP")}) == 3


@triton.jit
def copy_in_tuple(pair, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(pair[1] + at, tl.load(pair[0] + at))


@triton.jit
def fill_described(x, n, BLOCK: tl.constexpr):
    first = tl.program_id(0) * BLOCK
    x.store([first], x.load([first]) * 0 + 1)


@pytest.mark.parametrize("form", ["tuple", "descriptor"])
def test_each_dtype_in_a_tuple_or_a_descriptor_has_its_own_winner(form):
    def set_block(given):
        if form == "descriptor":
            given["x"].block_shape = [given["BLOCK"]]

    def made(*times):
        blocks, function = configs(64, 128, pre_hook=set_block), copy_in_tuple
        function = fill_described if form == "descriptor" else function
        return gemmpick.autotune(blocks, ["n"], do_bench=Clock(*times))(function)

    def winner(kernel, dtype):
        x = torch.zeros(128, dtype=dtype, device=DEVICE)
        is_tuple = form == "tuple"
        kernel[grid]((x + 1, x) if is_tuple else TensorDescriptor.from_tensor(x, [64]), 128)
        assert x.unique().tolist() == [1]
        return kernel.best_config.kwargs["BLOCK"]

    first, later = made(2, 1, 1, 2), made()
    for kernel in first, first, later:
        assert [winner(kernel, dtype) for dtype in (torch.float16, torch.float32)] == [128, 64]
    assert (first.do_bench.calls, later.do_bench.calls) == (4, 0)


def configs_timed(grid=grid, below=None, above=None, size=100):
    """By a new process, at one key. `size` is that of a tensor, which is outside the key."""
    function = triton.heuristics({"EVEN": below})(add_one) if below else add_one
    kernel = gemmpick.autotune(configs(64, 128), ["n"], do_bench=Clock())(function)
    outer = triton.heuristics({"EVEN": above})(kernel) if above else kernel
    outer[grid](torch.zeros(size, device=DEVICE), 100)
    return kernel.do_bench.calls


@pytest.mark.parametrize(
    ("name", "value_for"),
    [
        ("grid", lambda edit: (2 + edit,)),
        ("grid", lambda edit: lambda meta: (2 + edit * (meta["BLOCK"] == 64),)),
        ("below", lambda edit: lambda given: edit and given["BLOCK"] == 64),
        ("above", lambda edit: lambda given: edit),
    ],
)
def test_a_key_is_timed_again_once_its_grid_or_a_heuristic_changes(name, value_for):
    edits = False, False, True, True
    assert [configs_timed(**{name: value_for(edit)}) for edit in edits] == [2, 0, 2, 0]


def test_with_other_arguments_at_a_key_only_changed_code_times_it_again():
    def timed(size, below=None):
        return configs_timed(lambda meta: (triton.cdiv(size, meta["BLOCK"]),), below, size=size)

    assert [timed(100), timed(900)] == [2, 0]
    assert [timed(size, lambda _: False) for size in (500, 600)] == [2, 0]
    assert timed(700, lambda _: True) == 2


class Hook:
    def __call__(self, given, unused=None):
        self.last = given["BLOCK"]


@pytest.mark.parametrize(
    "made", [Hook, lambda: Hook().__call__, lambda: partial(Hook(), unused=object())]
)
def test_hooks_that_are_not_functions_are_timed_once_and_told_apart(made):
    def kernel():
        twins = [triton.Config({"BLOCK": 64}, pre_hook=made()) for _ in range(2)]
        return gemmpick.autotune(twins, ["n"], do_bench=Clock())(add_one)

    first, second = kernel(), kernel()
    call(first), call(second)
    assert (first.do_bench.calls, second.do_bench.calls) == (2, 0)
    assert second.best_config is second.configs[1]


def test_importing_it_loads_nothing_that_only_learn_needs():
    code = "import sys, gemmpick; gemmpick.autotune; print(*sys.modules)"
    env = os.environ | {"PYTHONPATH": PYTHONPATH}
    loaded = subprocess.check_output([sys.executable, "-c", code], env=env, text=True).split()
    assert "gemmpick.autotuning" in loaded
    assert {"mlflow", "pandas", "xgboost"}.isdisjoint(loaded)


def with_times(text):
    return lambda whole: whole.replace(b"[2.0, 2.0, 2.0]", text)


@pytest.mark.parametrize(
    "damage",
    [
        *(b"", b"[]", b'{"milliseconds": {"a": "b"}}', b"\xff", b"[" * 100_000),
        *map(with_times, (b"[NaN]", b"[-1]", b'"01"', b"[]", b"[true]", b"[%d]" % 10**400)),
        lambda whole: json.dumps(json.loads(whole) | {"fingerprint": [1, 2, 3]}).encode(),
    ],
)
def test_a_damaged_file_of_timings_is_replaced(tmp_path, damage):
    call(tuned())
    [path] = tmp_path.rglob("*.json")
    path.write_bytes(damage(path.read_bytes()) if callable(damage) else damage)
    again, third = tuned(), tuned()
    assert call(again) == call(third) == [1]
    assert (again.do_bench.calls, third.do_bench.calls) == (2, 0)


def test_a_folder_that_cannot_be_written_only_warns(tmp_path):
    (tmp_path / "gemmpick").touch()
    with pytest.warns(UserWarning, match="cannot be stored"):
        assert call(tuned()) == [1]


def test_a_config_that_does_not_compile_is_skipped():
    kernel = tuned((16, 48, 64))
    assert call(kernel) == [1]
    assert kernel.best_config.kwargs == {"BLOCK": 64}


def test_where_no_config_compiles_the_cause_is_raised_and_nothing_is_stored(tmp_path):
    with pytest.raises(triton.TritonError, match="power of 2"):
        call(tuned((48, 96)))
    assert not list(tmp_path.rglob("*.json"))


def test_a_stored_winner_that_no_longer_fits_gives_way_to_the_next():
    def too_large(arguments):
        if tight and arguments["BLOCK"] == 128:
            raise triton.OutOfResources(2, 1, "shared memory")

    winners = []
    for tight in (False, True):  # noqa: B007
        options = {"restore_value": ["x"], "do_bench": Clock()}
        kernel = gemmpick.autotune(configs(64, 128, pre_hook=too_large), ["n"], **options)(add_one)
        assert call(kernel) == [1]
        winners.append((kernel.best_config.kwargs["BLOCK"], kernel.do_bench.calls))
    assert winners == [(128, 2), (64, 0)]


def test_nothing_is_timed_during_a_capture_and_the_key_is_tuned_afterwards(monkeypatch):
    call(tuned(), 7)
    kernel = tuned((64, 128))
    with monkeypatch.context() as patch:
        patch.setattr(choice, "is_capturing", lambda: True)
        assert call(kernel, 7) == [1] and kernel.best_config.kwargs == {"BLOCK": 128}
        with pytest.warns(UserWarning, match="untuned config in a CUDA graph"):
            assert call(kernel) == [1]
    assert kernel.do_bench.calls == 0
    assert call(kernel) == [1] and kernel.do_bench.calls == 2


@pytest.mark.gpu
def test_a_graph_captured_at_a_new_key_replays():
    kernel, x, graph = tuned(), torch.zeros(112, device="cuda"), torch.cuda.CUDAGraph()
    call(kernel, 96)
    with pytest.warns(UserWarning, match="untuned"), torch.cuda.graph(graph):
        kernel[grid](x, 112)
    graph.replay()
    assert x.unique().tolist() == [1]


def test_warming_up_under_heuristics_times_and_remembers_nothing():
    kernel = tuned()
    triton.heuristics({"EVEN": lambda _: True})(kernel).warmup(torch.float32, 100, grid=(1,))
    assert kernel.do_bench.calls == 0 and not kernel.cache


@pytest.mark.parametrize("pruning", [None, {"early_config_prune": lambda left, *_, **__: left}])
def test_torch_compile_takes_the_kernel_into_one_graph_less_rejected_configs(monkeypatch, pruning):
    from torch._higher_order_ops.triton_kernel_wrap import kernel_side_table

    # False with no card. A module that keeps the stand-in gets the real answer after this test.
    real = _triton.has_triton
    monkeypatch.setattr(
        _triton, "has_triton", lambda **given: _triton.has_triton is not real or real(**given)
    )
    kernel = gemmpick.autotune(configs(32, 64, 128), ["n"], pruning, restore_value=["x"])(
        triton.JITFunction(add_one.fn)
    )
    monkeypatch.setattr(kernel.store, "rejected", lambda: {instance_of(kernel.all_configs[0]).name})
    # A compiled kernel needs a card, and torch drops `restore_value` when it prunes.
    taken, runs = [], HAS_GPU and pruning is None

    def backend(graph, inputs):
        for node in graph.graph.nodes:
            if "kernel_idx" in node.kwargs:
                found = kernel_side_table.get_kernel(node.kwargs["kernel_idx"])
                taken.append((found is kernel, [each.kwargs["BLOCK"] for each in found.configs]))
        return graph if runs else lambda *_: ()

    @torch.compile(backend=backend, fullgraph=True)
    def step(x):
        kernel[grid](x, 100)

    x = torch.zeros(100, device=DEVICE)
    step(x), step(x)
    assert taken == [(pruning is None, [64, 128])]  # torch prunes into a new autotuner
    assert x.unique().tolist() == [2 * runs]
