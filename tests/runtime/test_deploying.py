"""The variable that switches an unchanged program, and machines that cannot compile."""

import os
import random
import subprocess
import sys
import tomllib

import pytest

from gemmpick import selector
from gemmpick.core.problem import Problem, Variant
from gemmpick.kernels.block_scaled.problem import key_of
from gemmpick.kernels.dense.space import SPACE
from gemmpick.runtime import caching
from gemmpick.selector.cards import H100
from tests.conftest import PYTHONPATH, ROOT
from tests.products import DEVICE
from tests.runtime.picks import cache_with_the_hook, ranking

PRODUCT = f"""
import sys, torch
x = torch.ones(4, 16, dtype=torch.float16, device={DEVICE!r})
assert (x @ x.t() == 16).all()
"""
REPORT = "import gemmpick; print(sum(row.calls for row in gemmpick.coverage() if row.instance))"


@pytest.fixture
def python(tmp_path, selector_file):
    """Runs a script where gemmpick's entry points are installed."""
    (tmp_path / "selector.json").write_text(selector_file.to_json())
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    (metadata := tmp_path / "gemmpick-0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: gemmpick\nVersion: 0\n")
    [(name, target)] = project["entry-points"]["torch.backends"].items()
    (metadata / "entry_points.txt").write_text(f"[torch.backends]\n{name} = {target}\n")

    def run(script, **variables):
        (tmp_path / "script.py").write_text(script)
        variables |= {"PYTHONPATH": PYTHONPATH, "GEMMPICK_SELECTOR": "selector.json"}
        command, environment = [sys.executable, "script.py"], os.environ | variables
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    return run


def test_the_variable_reaches_an_unchanged_program_and_its_workers(python):
    worker = "import multiprocessing as mp\nif __name__ == '__main__':\n"
    worker += "    mp.get_context('spawn').Process(target=int).start()\n"
    done = python(f"{PRODUCT}{REPORT}\n{worker}", GEMMPICK_ENABLE="1")
    assert done.stdout.split() == ["1", "1"], done.stderr


def test_the_variable_may_meet_gemmpick_before_torch(python):
    done = python(f"import gemmpick; gemmpick.coverage()\n{PRODUCT}{REPORT}", GEMMPICK_ENABLE="1")
    assert done.stdout == "1\n", done.stderr


def test_without_the_variable_nothing_is_loaded(python):
    done = python(PRODUCT + "print(*[x for x in sys.modules if 'gemmpick' in x or x == 'triton'])")
    assert set(done.stdout.split()) - {"triton"} == {"gemmpick"}, done.stderr


@pytest.mark.parametrize("lacking", ["a compiler", "a cache that can be written"])
def test_where_the_hook_cannot_be_built_torch_runs_after_one_warning(lacking, python, tmp_path):
    folder = tmp_path / ("cache" if lacking == "a compiler" else "selector.json/cache")
    uses = f"gemmpick.enable(); gemmpick.patch(torch.nn.Linear(4, 4))\n{PRODUCT}"
    script = f"import torch, gemmpick; {uses}gemmpick.matmul(x, x.t()); gemmpick.enable(); {REPORT}"
    done = python(script, TRITON_CACHE_DIR=str(folder), CXX="/absent")
    assert done.stdout == "0\n" and done.stderr.count("Warning: gemmpick") == 1, done.stderr
    assert "torch's kernels run" in done.stderr and "`gemmpick cache`" in done.stderr


def test_strict_raises_instead(python, tmp_path):
    variables = {"TRITON_CACHE_DIR": str(tmp_path / "cache"), "CXX": "false"}
    done = python("import gemmpick; gemmpick.enable()", GEMMPICK_STRICT="1", **variables)
    assert "RuntimeError: gemmpick: false could not compile hook.cpp" in done.stderr


def test_one_command_fills_the_cache_with_no_card(cli, tmp_path, selector_file):
    (tmp_path / "selector.json").write_text(selector_file.to_json())
    (tmp_path / "gemms.csv").write_text("m,n,k\n8,64,64\n")
    cache_with_the_hook(cache := tmp_path / "cache")
    arguments = "cache", "--workload", "gemms.csv", "--selector", "selector.json"
    variables = {
        "TRITON_CACHE_DIR": str(cache),
        "TRITON_INTERPRET": "0",
        "CUDA_VISIBLE_DEVICES": "",
    }
    done = cli(*arguments, env=variables)
    assert done.returncode == 0 and str(cache) in done.stderr, done.stderr
    built = {
        path.name.partition(".")[0]
        for path in cache.glob("*/*")
        if path.suffix in (".so", ".cubin")
    }
    assert {"hook", "launcher", "tile_gemm"} <= built
    files = {path: path.stat().st_mtime_ns for path in cache.rglob("*")}
    done = cli(*arguments, env=variables | {"CC": "/absent", "CXX": "/absent"})
    assert done.returncode == 0, done.stderr
    assert {path: path.stat().st_mtime_ns for path in cache.rglob("*")} == files


def test_the_cache_takes_a_workload_and_a_selector_of_block_scales(cli, tmp_path):
    file = ranking("block_scaled_mm", "block_scaled_mm_tiled_64x64x128_s4_w4")
    file = file._replace(measured={key_of(8, 128, 128): 0})
    (tmp_path / "selector.json").write_text(file.to_json())
    rows = "key_operation,key_m,key_n,key_k\nblock_scaled_mm,8,256,512\n"
    (tmp_path / "gemms.csv").write_text(rows)
    cache_with_the_hook(cache := tmp_path / "cache")
    variables = {"TRITON_CACHE_DIR": str(cache), "TRITON_INTERPRET": "0"}
    done = cli("cache", "--workload", "gemms.csv", "--selector", "selector.json", env=variables)
    assert done.returncode == 0, done.stderr
    assert {"block_scaled_gemm", "pack_rows"} <= {path.stem for path in cache.glob("*/*.cubin")}


@pytest.mark.parametrize(
    "problem",
    [Problem(8, 8, 16, 4096), Problem(64, 64, 4096, dtype="float32", variant=Variant(tf32=True))],
    ids=str,
)
def test_with_no_workload_the_cache_holds_tiny_batches_and_tf32(problem):
    held = caching.every_binary(problem.layout, problem.dtype, H100)
    for instance in SPACE.contenders(problem, SPACE.instances()):
        assert held.issuperset(SPACE.plan(instance, problem, H100).binaries(H100)), instance


def test_with_no_workload_the_cache_holds_the_picks_for_aligned_layers():
    held, draw = caching.every_binary("rc", "bfloat16", H100), random.Random(0)
    for _ in range(300):
        m, n, k = (round(2 ** draw.uniform(0, most)) for most in (13, 11, 11))
        problem = Problem(m, 16 * n, 16 * k, bias=draw.random() < 0.5)
        picked = SPACE.instance_named(selector.pick(*problem[:3], bias=problem.bias, gpu=H100).name)
        assert held.issuperset(SPACE.plan(picked, problem, H100).binaries(H100)), (problem, picked)
    with pytest.raises(ValueError, match="no kernels for int8 in layout rc"):
        caching.every_binary("rc", "int8", H100)
