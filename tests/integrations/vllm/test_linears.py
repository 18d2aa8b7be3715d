import pytest
import torch
from vllm.model_executor.layers.linear import ColumnParallelLinear, RowParallelLinear

import gemmpick
from gemmpick.integrations.vllm import linears
from gemmpick.kernels.block_scaled.problem import key_of
from gemmpick.kernels.vllm import in_vllm
from gemmpick.kernels.vllm.problems import BLOCK_SCALED, SCALED
from tests.integrations.vllm.plugin import (
    HALF,
    both_ways,
    covered,
    plugged_in,
    randn,
    vllm_first,
    worst_row,
)
from tests.runtime.picks import SMALL

FP8 = torch.float8_e4m3fn
FORMS = {
    "tensor": (SCALED, "tensor"),
    "compressed-tensor": (SCALED, "tensor"),
    "dynamic": (SCALED, "mixed"),
    "channel": (SCALED, "row"),
    "block": (BLOCK_SCALED, "cutlass"),
    "compressed-block": (BLOCK_SCALED, "cutlass"),
}


def built(worker, kind=ColumnParallelLinear, **more):
    layer = kind(256, 256, quant_config=worker.quant, prefix="proj", return_bias=False, **more)
    return worker.load(layer)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("bias", [False, True])
def test_each_form_of_fp8_runs_on_our_kernel_and_gives_vllms_result(start_worker, form, bias):
    plugged_in(worker := start_worker(form, **HALF))
    ours, theirs, [row] = both_ways(worker, built(worker, bias=bias), randn(8, 256))
    operation, word = FORMS[form]
    assert row.instance and not worker.calls
    assert row.problem.operation == operation and word in row.problem.values
    assert worst_row(ours, theirs) < 0.002


@pytest.mark.parametrize("form", ["channel", "block"])
@pytest.mark.parametrize(
    ("kind", "n", "k"), [(ColumnParallelLinear, 128, 256), (RowParallelLinear, 256, 128)]
)
def test_a_rank_multiplies_its_own_share(start_worker, form, kind, n, k):
    plugged_in(worker := start_worker(form, tensor_parallel_size=2, rank=1, **HALF))
    ours, theirs, [row] = both_ways(worker, built(worker, kind), randn(2, 4, k))
    assert row.instance and row.problem.sizes_by_name == {"m": 8, "n": n, "k": k}
    assert ours.shape == (2, 4, n) and worst_row(ours, theirs) < 0.002


@pytest.mark.parametrize("form", ["channel", "block"])
def test_vllm_runs_a_layer_where_its_kernel_is_picked(start_worker, form):
    plugged_in(worker := start_worker(form, **HALF), vllm_first)
    ours, theirs, [row] = both_ways(worker, built(worker), randn(8, 256))
    assert (row.instance, row.reason, worker.calls) == (None, "picked", ["cutlass"])
    assert torch.equal(ours, theirs)


def test_a_16_bit_layer_is_reached_as_any_product_of_torchs(start_worker, selected):
    plugged_in(worker := start_worker(**HALF))
    layer, x = built(worker), randn(8, 256)
    gemmpick.coverage(reset=True)
    ours = worker.run(layer, x)
    assert [str(row.instance) for row in gemmpick.coverage()] == [SMALL]
    assert worst_row(ours, x.float() @ layer.weight.data.float().t() + layer.bias.data) < 0.002


def deep_gemm_operands(rows=6):
    """Scales lie as DeepGEMM takes them: by columns, each of which starts on 16 bytes."""
    a, weight = randn(rows, 256).to(FP8), randn(384, 256, seed=1).to(FP8)
    of_a = (randn(2, 8).float().abs() + 0.5).t()[:rows]
    return a, of_a, weight, randn(3, 2).float().abs() + 0.5


def test_deep_gemms_op_takes_padded_scales(start_worker):
    plugged_in(worker := start_worker("block", **HALF))
    ours, theirs = torch.empty(6, 384), torch.empty(6, 384, dtype=torch.bfloat16)
    torch.ops.vllm.fp8_gemm_nt_op(*deep_gemm_operands(), theirs, False)
    assert worker.calls == ["deep_gemm"]  # the interpreter has no bfloat16
    [row] = covered()
    assert row.problem == in_vllm(key_of(6, 384, 256, "bfloat16"))
    linears._by_blocks("cutlass", ours, *(deep_gemm_operands()[i] for i in (0, 2, 1, 3)), None)
    assert worst_row(ours, theirs) < 0.005


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"out": lambda x: x.float()}, "no kernels"),
        ({"a": lambda x: torch.cat([x, x], 1)[:, :256]}, "not contiguous"),
        ({"a_scales": lambda x: x.repeat(1, 2)[:, :1]}, "scales are not contiguous"),
        ({"bias": lambda _: randn(384).float()}, "bias"),
    ],
)
def test_operands_in_another_form_stay_with_vllm(start_worker, changes, reason):
    plugged_in(worker := start_worker("channel", **HALF))
    a, _, weight, _ = deep_gemm_operands()
    given = {"out": torch.empty(6, 384), "a": a, "b": weight.t()}
    given |= {"a_scales": torch.ones(6, 1).float(), "b_scales": torch.ones(1, 384).float()}
    given |= {"bias": None}
    given |= {name: change(given[name]) for name, change in changes.items()}
    torch.ops._C.cutlass_scaled_mm(*given.values())
    [row] = covered()
    assert worker.calls == ["cutlass"] and not row.instance and reason in row.reason


def test_int8_stays_with_vllm(start_worker):
    plugged_in(worker := start_worker("channel", **HALF))
    a, one = torch.ones(16, 16, dtype=torch.int8), torch.ones(1).float()
    torch.ops._C.cutlass_scaled_mm(out := torch.empty(16, 16), a, a.t(), one, one, None)
    assert worker.calls == ["cutlass"] and out.eq(16).all()


def test_a_compiled_graph_is_the_same_with_the_switch_on_or_off(start_worker):
    """vLLM's compile cache holds this graph, and its key knows nothing of plugins."""
    plugged_in(worker := start_worker("channel", **HALF))
    layer, x, graphs = built(worker), randn(8, 256), []

    def backend(graph, _):
        graphs.append(graph.code)
        return graph

    compiled = torch.compile(layer, backend=backend, fullgraph=True)
    gemmpick.disable()
    theirs = worker.run(compiled, x)
    gemmpick.enable()
    worker.calls.clear()
    assert worst_row(worker.run(compiled, x), theirs) < 0.002
    assert len(graphs) == 1 and not worker.calls
    torch._dynamo.reset()
    worker.run(compiled, x)
    assert graphs[0] == graphs[1] and "gemmpick" not in graphs[1]
