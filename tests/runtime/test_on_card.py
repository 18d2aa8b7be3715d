"""The runtime with the shipped selector, on a real card."""

import logging
import math
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.testing import CompileCounterWithBackend

import gemmpick
from gemmpick.kernels import binary
from gemmpick.problem import Problem
from gemmpick.runtime import choice, routes
from gemmpick.runtime.settings import instance_of
from tests.products import exact, matrix
from tests.runtime.picks import LARGE, names, same

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("error:.*failed to compile")]
BF16 = torch.bfloat16
SPLIT = "split_k_16x16x128_s3_w4_k256_f2"


def rows(*shape):
    return matrix(*shape, "r", BF16)


def rounded_alike(actual, expected):
    """cuBLAS may round its partial sums to bfloat16."""
    torch.testing.assert_close(actual, expected, atol=8, rtol=0.02)


def captured(function):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = function()
    return graph, result


def test_a_costly_launch_runs_only_in_a_graph_that_stays_valid(launches, monkeypatch):
    """R21, R22"""
    monkeypatch.setattr(choice, "shortlist", lambda *_: [instance_of(SPLIT)])
    monkeypatch.setattr(choice, "_TORCH_US", 0)
    x, weight = rows(8, 4096), rows(256, 4096)
    for _ in range(3):  # the last one takes the short cut
        gemmpick.linear(x, weight)
    assert not launches
    graph, result = captured(lambda: gemmpick.linear(x, weight))
    assert names(launches) == [SPLIT]
    for _ in range(2):
        gemmpick.linear(x, weight)
    captured(lambda: gemmpick.linear(x, weight))
    assert names(launches) == [SPLIT, SPLIT]
    gemmpick.configure(batch_invariant=False)  # drops every route
    gemmpick.linear(rows(16, 4096), weight, instance=SPLIT)
    torch.cuda.empty_cache()
    x.random_(-2, 3)
    graph.replay()
    same(result, exact(x, weight.t()))


@pytest.mark.parametrize("instance", [LARGE, "tma_64x64x64_s4_w4", SPLIT])
def test_threads_on_their_own_streams_share_a_route(instance):
    """R30"""
    weight, inputs = rows(256, 4096), [rows(16, 4096) for _ in range(8)]
    torch.cuda.synchronize()

    def work(own):
        with torch.cuda.stream(torch.cuda.Stream()):
            results = [gemmpick.linear(x, weight, instance=instance) for x in own * 100]
            return torch.stack(results).cpu()

    shares = inputs[:4], inputs[4:]
    with ThreadPoolExecutor(2) as threads:
        for own, results in zip(shares, threads.map(work, shares), strict=True):
            same(results, torch.stack([exact(x, weight.t()) for x in own] * 100).cpu())


def test_nothing_compiles_after_warm_up():
    """R23"""
    layer = torch.nn.Linear(4096, 4096, False, "cuda", BF16).requires_grad_(False)
    x = rows(2048, 4096)
    layer.weight.copy_(rows(4096, 4096))
    expected = exact(x, layer.weight.t())
    gemmpick.patch(layer)
    gemmpick.warm_up(layer)
    before = binary.compiled.cache_info().misses
    for m in range(1, 2049):
        layer(x[:m])
    for m in (1, 8, 33, 300, 2048):
        graph, result = captured(lambda m=m: layer(x[:m]))
        graph.replay()
        rounded_alike(result, expected[:m])
    assert binary.compiled.cache_info().misses == before


def test_compiled_calls_pick_as_eager_ones_do(caplog):
    """R24"""
    caplog.set_level(logging.INFO, "gemmpick")
    weight, counter = rows(4096, 4096), CompileCounterWithBackend("aot_eager")

    def picks(function):
        gemmpick.configure(enabled=True)  # so that each pick is logged afresh
        caplog.clear()
        for m in (2048, 8, 300):
            x = rows(m, 4096)
            rounded_alike(function(x), exact(x, weight.t()))
        return [each.getMessage() for each in caplog.records if each.name == "gemmpick"]

    def layer(x):
        return gemmpick.linear(x, weight)

    eager = picks(layer)
    assert picks(torch.compile(layer, backend=counter, fullgraph=True, dynamic=True)) == eager
    assert len(eager) == 3 and counter.frame_count == 1


def test_a_row_has_the_same_bits_in_any_batch():
    """R25"""
    x, weight = (torch.randn(m, 4096, dtype=BF16, device="cuda") for m in (2048, 4096))
    gemmpick.configure(batch_invariant=True)
    whole_batch = gemmpick.linear(x, weight)
    for m in (1, 17, 256):
        same(gemmpick.linear(x[:m], weight), whole_batch[:m])
    same(gemmpick.linear(x[200], weight), whole_batch[200])


def test_timing_the_first_picks():
    x, weight = rows(8, 2048), rows(2048, 2048)
    gemmpick.configure(time_picks=True)
    rounded_alike(gemmpick.linear(x, weight), exact(x, weight.t()))
    [((problem, _, timed), fastest)] = routes._fastest.items()
    assert problem == Problem(8, 2048, 2048) and fastest in timed


def test_threads_that_have_not_touched_the_card():
    x, weight = rows(64, 512), rows(512, 512)
    torch.cuda.synchronize()
    for instance in (LARGE, "tma_64x64x64_s4_w4"):
        gemmpick.linear(x, weight, instance=instance)  # leaves a free block for the thread's output
        with ThreadPoolExecutor(1) as thread:
            result = thread.submit(gemmpick.linear, x, weight, instance=instance).result()
        same(result, exact(x, weight.t()))


def test_mixed_devices_raise_torchs_error():
    """R29"""
    with pytest.raises(RuntimeError, match="device"):
        gemmpick.linear(rows(128, 128), rows(128, 128).cpu())


def test_work_runs_on_the_tensors_device():
    """R29"""
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two CUDA cards")
    x, weight = rows(128, 128).to(1), rows(128, 128).to(1)
    same(gemmpick.linear(x, weight, instance=LARGE), exact(x, weight.t()))
    assert torch.cuda.current_device() == 0
    with pytest.raises(RuntimeError, match="device"):
        gemmpick.linear(x, weight.to(0))


def test_a_patched_gpt2_is_as_close_to_float32():
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=2))
    model.eval().requires_grad_(False).to(BF16)
    tokens = torch.randint(50257, (32, 1), device="cuda")
    reference = model.float()(tokens).logits
    unpatched = F.mse_loss(model.to(BF16)(tokens).logits.float(), reference)
    assert gemmpick.patch(model) == 9
    patched = F.mse_loss(model(tokens).logits.float(), reference)
    assert math.sqrt(patched / unpatched) < 1.1
