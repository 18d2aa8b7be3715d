"""The real tuners, as far as they run without a card, and all of them on one."""

import os
import shutil
from contextlib import nullcontext
from functools import partial

import pytest
import torch
from triton.runtime.autotuner import Autotuner

from gemmpick.bench.peers import TUNERS, autotuned, heuristics, tunableop
from gemmpick.bench.peers.isolation import isolated
from gemmpick.bench.running import BenchScope, bench
from gemmpick.bench.source import BenchSource
from gemmpick.core.instance import VENDOR
from gemmpick.core.problem import Problem
from gemmpick.kernels.dense.trial import DenseTrial
from gemmpick.selector.cards import H100
from tests.bench.peers.problems import PROBLEMS
from tests.conftest import HAS_GPU
from tests.programs import report_of

CPU = torch.device("cpu")
without_a_card = pytest.mark.skipif(HAS_GPU, reason="test_on_a_card covers it")


def tuned(tuner, problem):
    with isolated():
        [candidate] = tuner.tune(problem, H100, DenseTrial(problem, 1, CPU).sets[0]).candidates
    return candidate, DenseTrial(problem, 1, CPU)


@without_a_card
@pytest.mark.parametrize("problem", [*PROBLEMS, Problem(150, 40, 8, 2, dtype="float16")], ids=str)
def test_the_autotuned_kernel(problem, monkeypatch):
    def slower_with_more_rows(self, *arguments, config, **meta):
        return [config.kwargs["block_m"]]

    monkeypatch.setattr(Autotuner, "_bench", slower_with_more_rows)
    candidate, trial = tuned(autotuned, problem)
    assert candidate.config["block_m"] == 16 and trial.is_right(candidate.run, rounds_once=False)


def test_the_autotuned_kernel_compiles_for_hopper():
    half, single, fp8 = report_of("tests.bench.peers.compile_report")
    assert all("wgmma" in ptx and "cp.async.cg" in ptx for ptx in (half, fp8))
    assert ".tf32" not in single


@without_a_card
@pytest.mark.parametrize("problem", PROBLEMS, ids=str)
def test_the_first_pick_of_nvmatmulheuristics(problem):
    pytest.importorskip("nvMatmulHeuristics")
    candidate, trial = tuned(heuristics, problem)
    assert (candidate.config["split_k"] > 1) == (problem.k == 8192)
    assert trial.is_right(candidate.run, rounds_once=False)


@without_a_card
@pytest.mark.skipif(not shutil.which("g++"), reason="Inductor needs a C++ compiler")
def test_inductor_compiles_once_and_leaves_no_setting():
    from torch._inductor import config

    from gemmpick.bench.peers import inductor

    problem = Problem(24, 40, 72, 1, "rc", "float32", bias=True).aligned((4, 8, 16))
    before = dict(os.environ), config.get_config_copy()
    candidate, _ = tuned(inductor, problem)
    trial = DenseTrial(problem, 2, CPU)
    with torch.compiler.set_stance("fail_on_recompile"):
        candidate.run(trial.sets[1])
        assert trial.is_right(lambda operands: operands.c.copy_(candidate.run(operands)))
    assert (dict(os.environ), config.get_config_copy()) == before


@without_a_card
@pytest.mark.skipif(not shutil.which("g++"), reason="Inductor needs a C++ compiler")
def test_inductor_finds_what_it_tuned_ahead(tmp_path):
    from torch._dynamo.utils import counters

    from gemmpick.bench.peers import inductor

    problem, hits = Problem(24, 40, 72, dtype="float32"), []
    for work in (partial(inductor.work_ahead, card=nullcontext), inductor.tune):
        counters.clear()
        with isolated(str(tmp_path)):
            work(problem, H100, DenseTrial(problem, 1, CPU).sets[0])
        hits.append(counters["inductor"]["fxgraph_cache_hit"])
    assert hits == [0, 1]


@without_a_card
def test_the_autotuned_kernel_runs_nothing_ahead():
    problem = PROBLEMS[0]
    [example] = DenseTrial(problem, 1, CPU).sets
    before = example.c.clone()
    autotuned.work_ahead(problem, H100, example, nullcontext)
    assert torch.equal(example.c, before)


@without_a_card
def test_tunableop_is_on_only_during_its_own_call(monkeypatch):
    """The CPU build has no TunableOp, so this stands in for its switch and its results."""
    switch, results = [False], [("Gemm", "earlier", "Other", 0.1)]

    def product(operands, fast_accum):
        assert switch[-1]
        results.append(("Gemm", "this", "Default", 0.1))

    monkeypatch.setattr(tunableop, "vendor_product", product)
    monkeypatch.setattr(tunableop.tunable, "enable", switch.append)
    monkeypatch.setattr(tunableop.tunable, "get_results", lambda: tuple(results))
    monkeypatch.setattr(tunableop.tunable, "set_filename", lambda name: None)
    candidate, _ = tuned(tunableop, PROBLEMS[0])
    assert candidate.config == {"kernels": ["Default"]} and switch == [False, True, False]


@pytest.mark.gpu
@pytest.mark.parametrize("name", TUNERS)
def test_on_a_card(name):
    problems = [Problem(128, 4096, 4096), PROBLEMS[6], PROBLEMS[-2]]
    if name in ("cublaslt", "nvmmh"):  # which are quick
        problems += PROBLEMS
    with BenchSource() as source:
        if reason := source.presence(name).get("missing"):
            assert "pip install" in reason
            pytest.skip(reason)
        report = bench(source, dict.fromkeys(problems, 1), lambda *_: VENDOR, BenchScope((name,)))
    cells = {row["problem"]: row["peers"][name] for row in report["results"]}
    assert len(cells) == len(set(problems)) and cells[str(problems[0])]["outcome"] == "ok"
    assert {each["outcome"] for each in cells.values()} <= {"ok", "infeasible"}, cells
    assert 0 < report["peers"][name]["roofline"] < 1
