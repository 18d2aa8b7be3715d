"""The runtime with the shipped selector, on a real card."""

import logging
import math
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.testing import CompileCounterWithBackend

import gemmpick
from gemmpick.core.instance import VENDOR
from gemmpick.core.problem import Problem
from gemmpick.kernels.backends import binary
from gemmpick.runtime import first_launch, library, router, settings
from gemmpick.runtime.selectors import card_of
from gemmpick.selector.file import SelectorFile
from tests.conftest import PYTHONPATH
from tests.products import exact, matrix
from tests.runtime.picks import LARGE, cache_with_the_hook, ran, same

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("error:.*failed to compile")]
BF16 = torch.bfloat16
SPLIT = "split_k_16x16x128_s3_w4_k256_f2"
LIBRARY = "cublaslt_128x64x64_c2x1_o3"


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


@pytest.mark.parametrize("instance", [SPLIT, LIBRARY, "torch"])
def test_what_has_run_eagerly_can_be_captured_and_stays_valid(instance):
    """In a new thread, whose cuBLAS is cold, and with a bias that no library's kernel takes."""
    x, weight, bias = rows(512, 2048), rows(256, 2048), rows(1, 257)[0]
    biases = bias[1:], bias[:-1]
    if instance == SPLIT:
        x = x[:8]
    gemmpick.configure(pins={Problem(len(x), 256, 2048, bias=True): instance})

    def step():
        return [F.linear(x, weight, each) for each in biases]

    with gemmpick.enable(), ThreadPoolExecutor(1) as thread:
        thread.submit(step).result()
        eager = ran()
        graph, results = thread.submit(captured, step).result()
    assert ran() == eager and (instance == "torch" or eager[instance])
    gemmpick.configure()  # drops every decision
    torch.cuda.empty_cache()
    x.random_(-2, 3)
    graph.replay()
    for result, each in zip(results, biases, strict=True):
        rounded_alike(result, exact(x, weight.t(), each))


@pytest.mark.parametrize("instance", [LARGE, "tma_64x64x64_s4_w4", SPLIT])
def test_threads_on_their_own_streams_share_a_route(instance):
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


def test_nothing_compiles_or_loads_after_warm_up():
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
    picked = {row.instance for row in gemmpick.coverage() if row.instance}
    assert set(filter(library.is_library, picked)) <= {each for each, *_ in first_launch.launched}


def test_compiled_calls_pick_as_eager_ones_do(caplog):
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


def test_a_vector_has_the_bits_of_its_row_in_a_batch():
    x, weight = (torch.randn(m, 4096, dtype=BF16, device="cuda") for m in (256, 4096))
    gemmpick.configure(batch_invariant=True)
    same(gemmpick.linear(x[200], weight), gemmpick.linear(x, weight)[200])


def test_timing_the_first_picks():
    x, weight = rows(8, 2048), rows(2048, 2048)
    gemmpick.configure(time_picks=True)
    rounded_alike(gemmpick.linear(x, weight), exact(x, weight.t()))
    [((problem, _, timed), fastest)] = router._fastest.items()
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
    with pytest.raises(RuntimeError, match="device"):
        gemmpick.linear(rows(128, 128), rows(128, 128).cpu())


def test_work_runs_on_the_tensors_device():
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


def test_a_program_needs_no_compiler_after_the_cache_is_filled(tmp_path):
    (tmp_path / "gemms.csv").write_text("m,n,k\n8,50257,768\n")
    instances = *map(settings.instance_of, (LIBRARY, LARGE)), VENDOR
    file = SelectorFile.plain(card_of(0), instances, range(len(instances)))
    (tmp_path / "selector.json").write_text(file.to_json())
    cache_with_the_hook(tmp_path / "cache")
    environment = os.environ | {
        "TRITON_CACHE_DIR": str(tmp_path / "cache"),
        "PYTHONPATH": PYTHONPATH,
    }
    command = [sys.executable, "-m", "gemmpick", "cache", "--workload", "gemms.csv"]
    no_card = environment | {"CUDA_VISIBLE_DEVICES": ""}
    command += "--selector", "selector.json", "--gpu", torch.cuda.get_device_name()
    subprocess.run(command, cwd=tmp_path, env=no_card, check=True)
    files = set(tmp_path.rglob("*"))
    program = (
        "import torch, gemmpick; gemmpick.configure(selector='selector.json'); gemmpick.enable();"
        "x, w = (torch.ones(m, 768, device='cuda', dtype=torch.bfloat16) for m in (21, 50257));"
        "assert (x @ w.t() == 768).all() and gemmpick.coverage()[0].instance"
    )
    environment |= {"CC": "/absent", "CXX": "/absent", "PATH": "", "GEMMPICK_STRICT": "1"}
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=environment, check=True)
    assert set(tmp_path.rglob("*")) == files
