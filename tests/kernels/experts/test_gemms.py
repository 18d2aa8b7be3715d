"""Each of the two GEMMs alone. tests/runtime/test_experts.py has the whole layer."""

from itertools import product

import pytest
import torch

from gemmpick.core.dtypes import FP8, FP8_BY_CHANNEL
from gemmpick.core.errors import InputError
from gemmpick.core.instance import VENDOR
from gemmpick.kernels import operation_of
from gemmpick.kernels.backends.launch import Pointer
from gemmpick.kernels.backends.triton_plan import TritonPlan
from gemmpick.kernels.common.scratch import Scratch
from gemmpick.kernels.experts import by_torch
from gemmpick.kernels.experts.device import sorting
from gemmpick.kernels.experts.operands import ExpertsForm, ExpertsOperands, ExpertsSlot
from gemmpick.kernels.experts.operation import OPERATION
from gemmpick.kernels.experts.problem import GEMMS, ExpertsGemm
from gemmpick.kernels.experts.space import SPACE
from tests.kernels.experts.layers import exact_fp8, layer  # noqa: F401
from tests.kernels.gluon_stand_in import runner
from tests.kernels.grouped.samples import GPU, one_of_each_path
from tests.products import DEVICE

KINDS = one_of_each_path(SPACE.instances())


def key_for(gemm, dtype="float16", **changes):
    hidden, inner = (256, 256) if dtype != "float16" else (136, 72)
    sizes = {"tokens": 5, "top_k": 2, "experts": 3, "hidden": hidden, "intermediate": inner}
    return OPERATION.problem(**sizes | changes, gemm=gemm, dtype=dtype, out_dtype="float16")


def cases():
    """The busier expert gets two rows of tiles, and K takes two steps."""
    for instance, gemm in product(KINDS, GEMMS):
        dtype = {"fp8": FP8, "channel": FP8_BY_CHANNEL}.get(instance.name.split("_")[-1], "float16")
        n, k = {FP8: (128, 256), FP8_BY_CHANNEL: (80, 144)}.get(dtype, (72, 136))
        sides = (
            {"hidden": k, "intermediate": n}
            if gemm == "gate_up"
            else {"hidden": n, "intermediate": k}
        )
        tokens = 3 * instance.params["block_m"] // 2
        key = key_for(gemm, dtype, tokens=tokens, top_k=1, experts=2, skew=2, **sides)
        if key.kind in instance.legality.kinds:
            yield pytest.param(instance, key, id=f"{instance}-{gemm}")


def passes(instance, key):
    trial = SPACE.trial(key, 1, torch.device(DEVICE))
    return trial.is_right(runner(SPACE.plan(instance, key, GPU), GPU))


@pytest.mark.parametrize(("instance", "key"), list(cases()))
def test_each_path_agrees_with_the_float32_reference(instance, key):
    assert passes(instance, key)


@pytest.mark.parametrize("dtype", ["float16", FP8, FP8_BY_CHANNEL])
@pytest.mark.parametrize("gemm", GEMMS)
def test_the_trial_passes_torch_and_fails_a_lost_term_or_a_wrong_expert(gemm, dtype):
    key = key_for(gemm, dtype)
    trial, right = (
        SPACE.trial(key, 2, torch.device(DEVICE)),
        SPACE.plan(VENDOR, key, GPU).runner(GPU),
    )
    a, b = trial.sets[0][:2]
    shortened, rolled = a.clone(), b.float().roll(1, 0).to(b.dtype)
    shortened[:, -1] = 0
    assert trial.is_right(right, rounds_once=False)
    assert not trial.is_right(lambda given: right(given._replace(a=shortened)), False)
    assert not trial.is_right(lambda given: right(given._replace(b=rolled)), False)
    assert not trial.is_right(lambda given: None)


def test_the_trial_fails_a_gate_up_that_leaves_out_the_offsets():
    key = key_for("gate_up")
    trial, run = SPACE.trial(key, 1, torch.device(DEVICE)), SPACE.plan(VENDOR, key, GPU).runner(GPU)
    assert not trial.is_right(lambda given: (*run(given)[:2], given.offsets), False)


@pytest.mark.parametrize(
    ("tokens", "experts", "dtype"),
    [(1, 1, torch.int64), (180, 7, torch.int32), (2900, 5, torch.int64), (1370, 1024, torch.int32)],
)
def test_pairs_are_sorted_stably_and_ids_of_no_expert_get_no_place(tokens, experts, dtype):
    ids = torch.randint(-1, experts + 1, (tokens, 3), dtype=dtype, device=DEVICE)
    ids[0] = torch.tensor([torch.iinfo(dtype).min, experts - 1, torch.iinfo(dtype).max // 2 + 1])
    gemm = ExpertsGemm.of(key_for("gate_up", tokens=tokens, top_k=3, experts=experts))
    form = ExpertsForm(ids_are_int64=dtype == torch.int64)
    scratch = Scratch(ExpertsSlot.SCRATCH)
    launches = sorting.sorting_launches(gemm, form, Pointer(0, "int32"), scratch.take, GPU)
    rows, places, offsets = (
        torch.full((size + 1,), -9, dtype=torch.int32, device=DEVICE)
        for size in (gemm.pairs, gemm.pairs, experts)
    )
    operands = ExpertsOperands(rows, None, None, None, ids, None, places, offsets)
    TritonPlan(tuple(launches), scratch.bytes).runner(GPU)(operands)

    listed = ids.flatten().tolist()
    order = sorted((at for at, x in enumerate(listed) if 0 <= x < experts), key=listed.__getitem__)
    place_of = {pair: row for row, pair in enumerate(order)}
    assert places.tolist() == [place_of.get(pair, -1) for pair in range(gemm.pairs)] + [-9]
    assert rows.tolist() == [pair // 3 for pair in order] + [-9] * (gemm.pairs + 1 - len(order))
    assert torch.equal(places[:-1], by_torch.sort_pairs(ids, experts)[1])
    assert offsets.tolist() == [*by_torch.sort_pairs(ids, experts)[2].tolist(), -9]


def test_a_direct_gate_up_sorts_more_pairs_than_it_reads_at_once():
    direct = next(each for each in KINDS if each.params.get("direct"))
    sizes = {"tokens": 65, "top_k": 8, "experts": 9, "hidden": 8, "intermediate": 8}
    assert passes(direct, key_for("gate_up", **sizes, skew=1))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float8_e4m3fn])
def test_torchs_way_for_a_capture_gives_the_same_rows(dtype):
    given = layer(6, hidden=136, dtype=dtype)
    offsets = torch.tensor([2, 2, 3, 5], dtype=torch.int32, device=DEVICE)
    operands = given["x"].float(), given["gate_up"], given.get("gate_up_scale"), offsets
    torch.testing.assert_close(by_torch.row_by_row(*operands)[:5], by_torch.grouped(*operands)[:5])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)
def test_whole_blocks_are_dequantised_to_the_same_bits_as_partial_ones(dtype):
    given = layer(1, hidden=384, inner=128, dtype=torch.float8_e4m3fn)
    b, scale = given["gate_up"], given["gate_up_scale"]
    partial = by_torch.dequantised(b[..., :-1], scale, dtype)
    assert torch.equal(by_torch.dequantised(b, scale, dtype)[..., :-1], partial)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"gemm": "up"}, "gemm must be gate_up or down"),
        ({"out_dtype": "float16"}, "out_dtype must be bfloat16,"),
        ({"dtype": "int8"}, "dtype must be bfloat16 or"),
        ({"top_k": -1}, "top_k must be a whole number"),
    ],
)
def test_a_wrong_key_is_named(change, words):
    sizes = {"tokens": 1, "top_k": 1, "experts": 1, "hidden": 8, "intermediate": 8}
    with pytest.raises(InputError, match=words):
        OPERATION.problem(**sizes | change)


@pytest.mark.parametrize(
    "key",
    [key_for("down", hidden=12), key_for("down", FP8, hidden=192), key_for("gate_up", tokens=0)],
)
def test_sizes_beyond_the_kernels_get_no_plan(key):
    with pytest.raises(InputError, match=operation_of(key).refusal(key)[:20]):
        SPACE.plan(KINDS[0], key, GPU)
