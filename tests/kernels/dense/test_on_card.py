"""What only a real card can show."""

import math
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import gemmpick
from gemmpick.collect.collector import contenders
from gemmpick.collect.live import LiveSource
from gemmpick.collect.source import Job
from gemmpick.core.problem import Problem, Variant
from gemmpick.kernels.dense import families
from gemmpick.kernels.dense.space import SPACE
from tests.conftest import ROOT
from tests.kernels.any_size import candidates
from tests.kinds import one_of_each_kind, thinned
from tests.products import FP8, exact, matrix, operands

pytestmark = pytest.mark.gpu
BF16 = torch.bfloat16


def test_every_instance_on_awkward_shapes():
    scaled = Variant("row", "bfloat16")
    problems = [
        Problem(1, 1000, 12296, bias=True),
        Problem(23, 264, 1544, 3),
        Problem(23, 263, 1543, bias=True),
        Problem(23, 262, 1540),
        Problem(1001, 520, 1544),
        Problem(7, 1000, 1544, bias=True),
        Problem(23, 272, 1552, dtype="float8_e4m3fn", bias=True, variant=scaled),
        Problem(23, 272, 1664, dtype="float8_e4m3fn", variant=scaled._replace(preshuffled=True)),
        Problem(23, 264, 1544, dtype="float32", variant=Variant(tf32=True)),
        Problem(7, 5, 15, 1001),
        Problem(24, 40, 16, 1001, bias=True),
    ] + [
        Problem(2501, 4112, 1664, dtype="float8_e4m3fn", bias=True, variant=variant)
        for variant in (scaled, Variant("tensor", "float16", True, preshuffled=True))
    ]
    jobs = [Job(each, tuple(thinned(contenders(each, families.space()), 20))) for each in problems]
    with LiveSource() as source:
        rows = [row for sweep in source.measure(jobs, math.inf) for row in sweep.measurements]
    small = {each.name for each in families.space() if not SPACE.is_sampled(each)}
    failed = [row for row in rows if row.outcome != "ok"]
    # The library does not have every tile with every cluster.
    assert [row for row in failed if row.instance in small or row.outcome != "infeasible"] == []
    ran = {row.instance for row in rows if row.outcome == "ok"}
    assert ran >= small and len(ran - small) > 20


@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="needs compute-sanitizer")
def test_no_family_strays_outside_its_memory():
    """The tests with a bias run one instance of each kind, in every family."""
    sanitizer = ["compute-sanitizer", "--error-exitcode=1", "--report-api-errors=no"]
    files = (f"tests/kernels/dense/test_{x}.py" for x in ("products", "tf32", "warp_specialised"))
    tests = [sys.executable, "-m", "pytest", "-q", *files, "-k", "bias and not cpu"]
    # In torch's cache, an access past a tensor's end would land in memory that is allocated.
    environment = os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    done = subprocess.run(sanitizer + tests, cwd=ROOT, env=environment, capture_output=True)
    assert done.returncode == 0 and b"ERROR SUMMARY: 0 errors" in done.stdout, done.stdout.decode()


@pytest.mark.parametrize("k", [776, 392, 16])
def test_offsets_past_32_bits_by_stride(k):
    a = torch.zeros(2**31 + k, dtype=BF16, device="cuda").as_strided((3, k), (2**30, 1))
    a.copy_(matrix(3, k))
    b = matrix(k, 64, "c", BF16)
    for instance in one_of_each_kind(candidates(a, b)):
        if instance.family == "cublaslt":
            with pytest.raises(ValueError, match="cannot address rows that lie so far apart"):
                gemmpick.matmul(a, b, instance=instance)
        else:
            assert torch.equal(gemmpick.matmul(a, b, instance=instance), exact(a, b)), instance


def test_offsets_past_32_bits_by_size():
    a, b = operands(40960, 128256, 64, dtype=BF16)
    out = torch.empty(40960, 128256, dtype=BF16, device="cuda")
    for instance in one_of_each_kind(candidates(a, b)):
        out[-64:] = torch.nan
        gemmpick.matmul(a, b, out=out, instance=instance)
        assert torch.equal(out[-64:], exact(a[-64:], b)), instance


def test_padded_strides_with_odd_sizes():
    for a, b in (
        (matrix(50257, 256, "c", BF16, pad=47), matrix(256, 768, "r", BF16)),
        (matrix(1024, 2048, "r", torch.float32), matrix(2048, 1953, "r", torch.float32, pad=5967)),
    ):
        for instance in [None, *one_of_each_kind(candidates(a, b))]:
            assert torch.equal(gemmpick.matmul(a, b, instance=instance), exact(a, b)), instance


def split_instances(a, b):
    found = [each for each in candidates(a, b) if "split_k" in each.params]
    assert found
    return found


def test_split_k_gives_the_same_bits_every_time():
    a = torch.randn(16, 32768, dtype=BF16, device="cuda")
    b = torch.randn(256, 32768, dtype=BF16, device="cuda").t()
    for instance in split_instances(a, b):
        results = torch.stack([gemmpick.matmul(a, b, instance=instance) for _ in range(100)])
        assert (results == results[0]).all(), instance


def test_fp8_sums_are_as_precise_as_torchs():
    a, b = (torch.rand(128, 16384, device="cuda").to(FP8) for _ in range(2))
    one = torch.ones((), device="cuda")
    reference = a.double() @ b.double().t()

    def error(instance):
        result = gemmpick.scaled_mm(a, b.t(), one, one, out_dtype=torch.float32, instance=instance)
        return (result - reference).abs().mean().item()

    torchs = error("torch")
    usable = [each for each in candidates(a, b.t()) if "persistent" not in each.params]
    for instance in one_of_each_kind(usable):
        assert error(instance) <= 1.05 * torchs, instance


def test_specialised_fp8_promotes_its_sums():
    """Its output has 16 bits, so the bias takes away most of each sum before it is rounded."""
    a, b = (torch.rand(256, 16384, device="cuda").to(FP8) for _ in range(2))
    one, bias = torch.ones((), device="cuda"), torch.full((256,), -4096, device="cuda").half()
    reference = a.double() @ b.double().t() + bias

    def error(instance):
        result = gemmpick.scaled_mm(
            a, b.t(), one, one, bias=bias, out_dtype=torch.float16, instance=instance
        )
        return (result - reference).abs().mean().item()

    for instance in families.FAMILIES["warp_specialised"].instances:
        assert error(instance) <= 1.05 * error("tma_64x128x128_s4_w4_fp8"), instance


def test_first_call_inside_a_graph():
    a, b = operands(192, 2880 + 8, 4096, dtype=BF16)
    torch.matmul(a, b)  # cuBLAS cannot make its handle during a capture
    for instance in [None, *one_of_each_kind(candidates(a, b))]:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            out = gemmpick.matmul(a, b, instance=instance)
        a.random_(-1, 2)
        graph.replay()
        assert torch.equal(out, exact(a, b)), instance


@pytest.mark.parametrize("family", ["split_k", "tma_split_k"])
def test_split_k_on_two_streams_and_threads(family):
    # Not on the threads: listing the candidates patches the space.
    offered = split_instances(*operands(16, 256, 16384, dtype=BF16))
    *_, instance = (each for each in offered if each.family == family)

    def wrong_results(_):
        with torch.cuda.stream(torch.cuda.Stream()):
            a, b = operands(16, 256, 16384, dtype=BF16)
            results = torch.stack([gemmpick.matmul(a, b, instance=instance) for _ in range(1000)])
            return (results != exact(a, b)).sum().item()

    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(wrong_results, range(2))) == [0, 0]


def test_graphs_of_split_k_replay_side_by_side():
    runs = []
    for _ in range(4):
        a, b = operands(16, 2048, 8192, dtype=BF16)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            name = "tma_split_k_16x64x128_s5_w4_k64_f2_swap"
            outs = [gemmpick.matmul(a, b, instance=name) for _ in range(20)]
        runs.append((torch.cuda.Stream(), graph, a, b, outs))
    for _ in range(20):
        torch.cuda.synchronize()
        for stream, graph, a, _, _ in runs:
            with torch.cuda.stream(stream):
                a.random_(-1, 2)
                graph.replay()
        torch.cuda.synchronize()
        for _, _, a, b, outs in runs:
            assert (torch.stack(outs) == exact(a, b)).all()


def test_a_chain_of_overlapping_launches_sees_each_result():
    """Each kernel may start before the last has ended, and must not read its input early."""
    x = matrix(64, 2048, "r", BF16)
    shift = torch.eye(2048, dtype=BF16, device="cuda").roll(1, 0).t()
    expected = x.roll(50, 1)
    for instance in one_of_each_kind(candidates(x, shift)):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            y = x
            for _ in range(50):
                y = gemmpick.matmul(y, shift, instance=instance)
        graph.replay()
        assert torch.equal(y, expected), instance
