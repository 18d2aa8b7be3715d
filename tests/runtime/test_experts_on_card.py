"""What only a real card can show, of the experts and of grouped GEMM."""

import math
import os
import shutil
import subprocess
import sys

import pytest
import torch

import gemmpick
from gemmpick.collect.live import LiveSource
from gemmpick.collect.source import Job
from gemmpick.core.dtypes import FP8_BY_CHANNEL
from gemmpick.kernels import operation_named
from gemmpick.kernels.experts_training.problem import GEMMS
from tests.conftest import ROOT
from tests.kernels.experts.layers import assert_right, layer, with_gpt_oss_form
from tests.operations import OF_TRAINING
from tests.products import FP8
from tests.runtime.experts_picks import (
    DIRECT,
    GEMV,
    GEMV_CHANNEL,
    GEMV_FP8,
    SPECIALISED,
    TILED,
    TILED_FP8,
    rows_of_experts,
)

pytestmark = pytest.mark.gpu
BF16 = torch.bfloat16
PERSISTENT = "experts_persistent_128x128x64_s3_w4_p2_flatten_packed"
SANITIZED = {
    "grouped_mm": ("kernels/grouped/test_grouped_mm", "runtime/test_low_rank_update"),
    "gemms": ("kernels/experts/test_gemms",),
    "inference": ("runtime/test_experts",),
    "training": (
        "kernels/grouped/test_gradient",
        "kernels/experts/test_training",
        "runtime/test_experts_training",
    ),
}


def awkward_problems(operation):
    """Between them, they are legal for every instance."""
    for rows in (2, 50, 400, 4500):  # of 8 experts
        if operation.name == "grouped_gradient":
            yield operation.problem(rows=rows, groups=8, m=1000, n=1544, skew=1)
            continue
        if operation.name == "low_rank_update":
            yield operation.problem(m=rows, n=1544, k=rows % 127, batch=8)
            continue
        if operation.name == "grouped_mm":
            for layout in ("rc", "rr"):
                yield operation.problem(rows=rows, groups=8, n=1000, k=1544, layout=layout, skew=1)
            continue
        sizes = {"tokens": rows // 2, "top_k": 2, "experts": 8, "skew": 1}
        if operation.name == "experts_training":
            sizes |= {"hidden": 1544, "intermediate": 776}
            yield from (operation.problem(**sizes, gemm=gemm) for gemm in GEMMS)
            continue
        for gemm in ("gate_up", "down"):
            yield operation.problem(**sizes, gemm=gemm, hidden=1544, intermediate=776)
            yield operation.problem(**sizes, gemm=gemm, hidden=1664, intermediate=640, dtype=FP8)
            sides = {"hidden": 2192, "intermediate": 656}
            yield operation.problem(**sizes, **sides, gemm=gemm, dtype=FP8_BY_CHANNEL)


@pytest.mark.parametrize("name", ["grouped_mm", "experts", *OF_TRAINING])
def test_every_instance_on_awkward_shapes(name):
    space = (operation := operation_named(name)).space
    problems = awkward_problems(operation)
    jobs = [Job(each, tuple(space.contenders(each, space.instances()))) for each in problems]
    with LiveSource() as source:
        sweeps = list(source.measure(jobs, math.inf))
    rows = [(str(sweep.problem), row) for sweep in sweeps for row in sweep.measurements]
    assert [each for each in rows if each[1].outcome != "ok"] == []
    assert {row.instance for _, row in rows} == {each.name for each in space.instances()}


@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="needs compute-sanitizer")
@pytest.mark.parametrize("files", SANITIZED.values(), ids=SANITIZED)
def test_no_id_or_offset_leads_outside_a_tensor(files):
    sanitizer = ["compute-sanitizer", "--error-exitcode=1", "--report-api-errors=no"]
    tests = [sys.executable, "-m", "pytest", "-q", *(f"tests/{each}.py" for each in files)]
    chosen = "-k", "ragged or no_offsets or each_path or no_expert or any_strides or any_mixture"
    # In torch's cache, an access past a tensor's end would land in memory that is allocated.
    environment = os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    done = subprocess.run(
        [*sanitizer, *tests, *chosen], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0 and "ERROR SUMMARY: 0 errors" in done.stdout, done.stdout


@pytest.mark.parametrize(
    ("instance", "dtype"),
    [
        *((each, BF16) for each in (GEMV, DIRECT, TILED, "torch")),
        *((each, FP8) for each in (GEMV_FP8, f"{DIRECT}_fp8", TILED_FP8, "torch")),
        ("torch", torch.float16),
    ],
    ids=str,
)
def test_a_captured_layer_follows_new_ids(instance, dtype):
    given = layer(4, top_k=3, experts=16, hidden=256, inner=128, dtype=dtype)
    gemmpick.experts(**given, instance=instance)  # cuBLAS cannot make its handle during a capture
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = gemmpick.experts(**given, instance=instance)
    for _ in range(3):
        given["expert_ids"].random_(-1, 17)
        graph.replay()
        assert_right(result, given)


@pytest.mark.parametrize(("instance", "tokens"), [(GEMV, 8), (TILED, 300), (PERSISTENT, 2000)])
def test_a_chain_of_overlapping_layers_gives_the_same_bits_every_time(instance, tokens):
    """Each kernel may start before the last has ended, and its scratch memory is used again."""
    check_chain(layer(tokens, top_k=8, experts=64, hidden=512, inner=256, dtype=BF16), instance)


@pytest.mark.parametrize(
    ("instance", "tokens"),
    [
        (GEMV_CHANNEL, 8),
        *((each, 90) for each in (DIRECT, f"{DIRECT}_fp8", f"{DIRECT}_fp8_channel")),
    ],
)
def test_a_chain_of_layers_that_prefetch_reads_no_earlier_calls_ids(instance, tokens):
    form = {"dtype": FP8 if "fp8" in instance else BF16, "by_channel": "channel" in instance}
    given = layer(tokens, top_k=8, experts=64, hidden=512, inner=256, **form)
    given["expert_ids"][::2, 0] = 5  # several rows of tiles
    given["expert_ids"][::3, 1] = -1
    assert_right(gemmpick.experts(**given, instance=instance), given)
    check_chain(given, instance)


@pytest.mark.parametrize(
    ("instance", "tokens"),
    [(GEMV, 2), (DIRECT, 9), ("experts_tma_64x128x64_s3_w4", 90), (PERSISTENT, 90)],
)
def test_the_form_of_gpt_oss_at_its_hidden_size(instance, tokens):
    given = with_gpt_oss_form(layer(tokens, hidden=2880, inner=360, dtype=BF16))
    assert_right(gemmpick.experts(**given, instance=instance), given)


def check_chain(given, instance):
    routings = [(given["expert_ids"].roll(step, 0) + step) % 64 for step in range(10)]

    def chain(between):
        results = []
        for ids in routings:
            results.append(gemmpick.experts(**given | {"expert_ids": ids}, instance=instance))
            between()
        return torch.stack(results)

    wanted = chain(torch.cuda.synchronize)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = chain(lambda: None)
    for _ in range(20):
        graph.replay()
        assert torch.equal(results, wanted)


@pytest.mark.shipped
@pytest.mark.parametrize("dtype", [BF16, torch.float16, FP8], ids=str)
@pytest.mark.parametrize("tokens", [1, 9, 700])
def test_the_shipped_selector_serves_a_layer(tokens, dtype):
    given = layer(tokens, top_k=2, experts=8, hidden=512, inner=256, dtype=dtype)
    assert_right(gemmpick.experts(**given), given)
    assert [bool(row.instance) for row in rows_of_experts()] == [True, True]


@pytest.mark.parametrize("instance", [TILED_FP8, SPECIALISED])
def test_a_chain_of_fp8_layers_reads_no_earlier_calls_routing(instance):
    """Their kernels read the offsets and the places while the kernel before them still runs."""
    check_chain(layer(600, top_k=8, experts=64, hidden=512, inner=256, dtype=FP8), instance)
