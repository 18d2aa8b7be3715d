"""What is counted of a kernel from its source, beside counts that are worked out by hand."""

import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from gemmpick.autotuning.untimed.launch import ConfigLaunch, facts_of, outline
from tests.autotuning.products import by_pointers

M, N, K = 256, 512, 1024
TWICE = tl.constexpr(2)


def facts(kernel, grid=(1,), **arguments):
    launch = ConfigLaunch({name: outline(value) for name, value in arguments.items()}, grid)
    return facts_of(kernel, [launch])[0]


def empty(*shape, dtype=torch.float16):
    return torch.empty(shape, dtype=dtype)


@triton.jit
def by_blocks(a, b, c, m, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    left = tl.make_block_ptr(a, (m, k), (k, 1), (0, 0), (BM, BK), (1, 0))
    right = tl.make_tensor_descriptor(b, [k, n], [n, 1], [BK, BN])
    total = tl.zeros([BM, BN], dtype=tl.float32)
    for first in tl.range(0, k, BK, num_stages=2):
        total = tl.dot(tl.load(left), right.load([first, 0]), total)
        left = tl.advance(left, (0, BK))
    out = tl.make_block_ptr(c, (m, n), (n, 1), offsets=(0, 0), block_shape=(BM, BN), order=(1, 0))
    tl.store(out, total.to(tl.float16))


@pytest.mark.parametrize("kernel", [by_pointers, by_blocks])
def test_a_product_is_counted_whichever_way_it_loads(kernel):
    tensors = {"a": empty(M, K), "b": empty(K, N), "c": empty(M, N)}
    found = facts(kernel, (4, 4), **tensors, m=M, n=N, k=K, BM=64, BN=128, BK=32, num_warps=8)
    assert found["programs"] * found["dot_flops"] == 2 * M * N * K
    assert found["loaded_bytes"] == 32 * found["loaded_sectors"] == 2 * (64 + 128) * K
    assert found["stored_bytes"] == 2 * 64 * 128
    assert found["tensor_bytes"] == 2 * (M * K + K * N + M * N)
    assert (found["longest_loop"], found["loop_dot_loaded_bytes"]) == (32, 2 * (64 + 128) * 32)
    assert found["carried_bytes"] == 4 * 64 * 128 < found["live_bytes"]
    assert (found["num_warps"], found["num_stages"]) == (8, 3)


@triton.jit
def row(x, stride, BLOCK: tl.constexpr = 128):
    return tl.load(x + tl.arange(0, BLOCK) * stride)


@triton.jit
def softmax_of(x, bias, stride):
    values = row(x, stride)
    if bias is not None:
        for _ in tl.static_range(TWICE):
            values += row(bias, 1)
    values = tl.exp(values - values.max(0))
    tl.store(x + tl.arange(0, 128), values / tl.sum(values, axis=0))


def test_callees_constants_and_absent_tensors_decide_what_is_counted():
    x = empty(128, dtype=torch.float32)
    plain, biased = (facts(softmax_of, x=x, bias=bias, stride=1) for bias in (None, x))
    assert (plain["loads"], biased["loads"], biased["longest_loop"]) == (1, 3, 0)
    assert (plain["reductions"], plain["reduced"], plain["transcendental"]) == (2, 256, 128)


def test_a_strided_load_takes_a_sector_for_each_element():
    x = empty(128, 64, dtype=torch.float32)
    assert [facts(row, x=x, stride=stride)["loaded_sectors"] for stride in (1, 64)] == [16, 128]


@triton.jit
def causal(x, lengths, FROM_MEMORY: tl.constexpr):
    if tl.program_id(0) == 50:
        return
    stop = tl.load(lengths) if FROM_MEMORY else tl.program_id(0)
    for first in range(stop):
        x.load([first])


def test_a_loop_is_counted_for_the_middle_program_or_else_guessed():
    x, lengths = TensorDescriptor.from_tensor(empty(512), [64]), empty(1, dtype=torch.int32)
    known, guessed = (facts(causal, (101,), x=x, lengths=lengths, FROM_MEMORY=x_) for x_ in (0, 1))
    assert (known["longest_loop"], known["loaded_bytes"]) == (50, 50 * 128)
    assert 1 < guessed["longest_loop"] != 50


def never_called():
    pytest.fail("reading a kernel ran Python code")


@triton.jit
def odd(x, n):
    never_called()
    a, b = undefined(n // 0, [each for each in (1, 2)], 9**9**9)  # noqa: C416, F821
    odd(x, a)
    odd(x, b)
    tl.store(x + tl.arange(0, 32), n)


def test_what_is_not_understood_is_passed_over_and_nothing_is_run():
    found = facts(odd, x=empty(32), n=3)
    assert found["largest_store"] == 32 and found["loads"] == 0
