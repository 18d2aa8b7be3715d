"""Real compiles for sm_90. They need no card, but a process where Triton does not interpret."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

from gemmpick.collect.benchmarker import Benchmarker
from gemmpick.collect.compiling import CompilePool
from gemmpick.core.problem import Problem
from gemmpick.kernels.dense.space import SPACE
from gemmpick.selector.cards import H100

PROCESSES = 4


def build_in(cache, binary):
    os.environ["TRITON_CACHE_DIR"] = str(cache)
    Benchmarker.build(binary)


def compile_together(cache, processes):
    instance = SPACE.instance_named("tiled_64x64x32_s3_w4")
    [binary] = SPACE.plan(instance, Problem(128, 128, 128), H100).binaries(H100)
    pools = [CompilePool(partial(build_in, cache), 120, os.cpu_count()) for _ in range(processes)]
    failures = [future.result() for future in [pool.submit(binary) for pool in pools]]
    for pool in pools:
        pool.close()
    assert failures == [None] * processes
    [cubin] = cache.glob("*/*.cubin")
    assert cubin.read_bytes().startswith(b"\x7fELF")
    return cubin


def share_and_damage(cache):
    metadata = compile_together(Path(cache), PROCESSES).with_suffix(".json")
    whole = metadata.read_text()
    metadata.write_text(whole[: len(whole) // 2])
    compile_together(Path(cache), 1)
    assert len(metadata.read_text()) == len(whole)


def test_processes_share_an_empty_cache_and_mend_a_damaged_one(tmp_path, pytestconfig):
    script = f"from {__name__} import share_and_damage; share_and_damage({str(tmp_path)!r})"
    environment = {key: value for key, value in os.environ.items() if key != "TRITON_INTERPRET"}
    command = [sys.executable, "-c", script]
    subprocess.run(command, cwd=pytestconfig.rootpath, env=environment, check=True, timeout=300)
