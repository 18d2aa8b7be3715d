"""cuBLASLt's kernels as instances."""

from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from types import SimpleNamespace

import pytest
import torch

import gemmpick
from gemmpick.collect.collector import contenders
from gemmpick.core.errors import UnavailableError
from gemmpick.core.problem import LAYOUTS, Problem
from gemmpick.kernels.backends import cublaslt_plan
from gemmpick.kernels.dense.operands import DenseForm
from gemmpick.kernels.dense.space import SPACE
from gemmpick.selector.cards import H100
from tests.products import exact, matrix, operands

NAME = "cublaslt_144x128x64_c2x1_o3"
INSTANCE = SPACE.instance_named(NAME)
PROBLEM = Problem(600, 520, 72, dtype="float16", bias=True)
needs_library = pytest.mark.skipif(not cublaslt_plan.is_available(), reason="needs nvmath-python")


def set_available(monkeypatch, answer):
    monkeypatch.setattr(cublaslt_plan, "is_available", lambda: answer)


@pytest.fixture
def library(monkeypatch):
    """Stands in for a library that has `kernel`, and lists what it is asked to do."""
    pytest.importorskip("nvmath")
    binding = import_module("gemmpick.kernels.backends.cublaslt")
    state = SimpleNamespace(kernel="found", asked=[], ran=[])

    def configured(algorithm, **attributes):
        state.asked.append(attributes)
        return state.kernel

    matmul = SimpleNamespace(configured=configured, run=lambda *args: state.ran.append(args))
    monkeypatch.setattr(binding, "Matmul", lambda *call: matmul)
    monkeypatch.setattr(binding.lt, "get_version", lambda: 140000)
    set_available(monkeypatch, True)
    return state


def test_the_library_is_asked_for_the_transposed_tile(library):
    SPACE.plan(INSTANCE, PROBLEM, H100).runner(H100)
    [asked] = library.asked
    assert (asked["tile_id"], asked["cluster_shape_id"]) == ("TILE_128x144", "SHAPE_1x2x1")
    assert (asked["custom_option"], asked["splitk_num"]) == (3, 1)


def test_a_version_without_the_kernel_is_named(library):
    library.kernel = None
    with pytest.raises(UnavailableError, match="cuBLASLt 140000 has no such kernel for 600x520x72"):
        SPACE.plan(INSTANCE, PROBLEM, H100).runner(H100)


def test_a_shifted_bias_is_an_obstacle(library):
    assert SPACE.obstacle(INSTANCE) is None
    assert "16 bytes" in SPACE.obstacle(INSTANCE, DenseForm(is_bias_aligned=False))


def test_with_no_binding_it_is_not_measured(monkeypatch):
    set_available(monkeypatch, False)
    assert INSTANCE.legality.admits(PROBLEM)
    assert INSTANCE not in contenders(PROBLEM, SPACE.instances())
    with pytest.raises(UnavailableError, match="need nvmath-python"):
        SPACE.plan(INSTANCE, PROBLEM, H100).runner(H100)


def check_all(a, b):
    found = [each for each in gemmpick.candidates(a, b) if each.family == "cublaslt"]
    assert len(found) > 20
    expected = exact(a, b)
    for instance in found:
        memory = torch.full((*expected.shape[:-1], b.shape[-1] + 24), 7, dtype=a.dtype).cuda()
        gemmpick.matmul(a, b, out=memory[..., 8:-16], instance=instance)
        assert torch.equal(memory[..., 8:-16], expected), instance
        assert (memory[..., :8] == 7).all() and (memory[..., -16:] == 7).all(), instance


@pytest.mark.gpu
@needs_library
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("k", [8, 1544])
def test_each_layout_with_padded_rows(layout, k):
    check_all(matrix(1000, k, layout[0], pad=8), matrix(k, 520, layout[1], pad=24))


@pytest.mark.gpu
@needs_library
@pytest.mark.parametrize("shared", ["neither", "a", "b"])
def test_batches(shared):
    a = matrix(200, 72, "c", batch=() if shared == "a" else (9,))
    check_all(a, matrix(72, 264, "r", batch=() if shared == "b" else (9,)))


@pytest.mark.gpu
@needs_library
def test_the_library_can_start_during_a_capture():
    import_module("gemmpick.kernels.backends.cublaslt").handle.cache_clear()
    a, b = operands(608, 528, 80)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = gemmpick.matmul(a, b, instance=NAME)
    graph.replay()
    assert torch.equal(out, exact(a, b))


@pytest.mark.gpu
@needs_library
def test_threads_keep_their_own_bias():
    a, b = operands(600, 520, 72)

    def wrong_results(_):
        bias = matrix(1, 520)[0]
        results = [gemmpick.linear(a, b.t(), bias, instance=NAME) for _ in range(300)]
        return (torch.stack(results) != exact(a, b, bias)).sum().item()

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(wrong_results, range(4))) == [0] * 4
