import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from gemmpick.core.errors import InputError
from gemmpick.core.instance import VENDOR
from gemmpick.kernels import operation_of
from gemmpick.kernels.grouped.call import GroupedOperands
from gemmpick.kernels.grouped.operation import OPERATION
from gemmpick.kernels.grouped.space import SPACE
from tests.kernels.grouped.samples import GPU, one_of_each_path
from tests.products import DEVICE, exact, matrix

KINDS = one_of_each_path(SPACE.instances())


def multiplied(instance, a, b, ends):
    """The rows around C show a write outside it."""
    (rows, k), (groups, _, n) = a.shape, b.shape
    layout = "rc" if b.stride(1) == 1 else "rr"
    key = OPERATION.problem(rows=rows, groups=groups, n=n, k=k, layout=layout, dtype=a.dtype)
    memory = a.new_full((rows + 2, n + 8), torch.nan)
    c, offsets = memory[1:-1, :n], torch.tensor(ends, dtype=torch.int32, device=DEVICE)
    strides = (a.stride(0), max(b.stride()[1:]), b.stride(0), c.stride(0))
    SPACE.plan(instance, key, GPU, strides).runner(GPU)(GroupedOperands(a, b, c, offsets))
    assert memory[[0, -1]].isnan().all() and memory[:, n:].isnan().all()
    return c


def expected(a, b, ends):
    c = a.new_zeros(len(a), b.shape[2])
    for start, end, weights in zip([0, *ends], ends, b, strict=False):
        c[start:end] = exact(a[start:end], weights)
    return c


@pytest.mark.parametrize("order", "cr")
@pytest.mark.parametrize("instance", KINDS, ids=str)
def test_empty_groups_ragged_edges_and_rows_after_the_last_group(instance, order):
    height = instance.params["block_m"]
    ends = [0, 3, 3, 2 * height + 1, 3 * height + 1, 3 * height + 1]
    a, b = matrix(ends[-1] + 5, 136, pad=8), matrix(136, 72, order, batch=(6,), pad=8)
    a[ends[-1] :] = torch.nan
    assert torch.equal(multiplied(instance, a, b, ends), expected(a, b, ends))


def test_a_group_with_several_bands_of_tiles():
    a, b, ends = matrix(330, 8), matrix(8, 72, "c", batch=(2,)), [17, 330]
    instance = next(each for each in KINDS if each.params.get("swap"))
    assert torch.equal(multiplied(instance, a, b, ends), expected(a, b, ends))


def test_the_last_of_the_most_groups():
    a, b, ends = matrix(4, 8), matrix(8, 8, "c", batch=(1024,)), [1] * 1023 + [4]
    assert torch.equal(multiplied(KINDS[0], a, b, ends), expected(a, b, ends))


@settings(max_examples=20)
@given(
    st.sampled_from(KINDS),
    st.lists(st.integers(-40, 80) | st.integers(-(2**31), 2**31 - 1), min_size=4, max_size=4),
)
def test_no_offsets_lead_outside_the_matrices(instance, ends):
    """Whatever is read outside A or B is NaN."""
    a, b = matrix(42, 16, pad=8), matrix(16, 24, "c", batch=(6,), pad=8)
    a[[0, -1]] = b[[0, -1]] = torch.nan
    c = multiplied(instance, a[1:-1], b[1:-1], ends)
    clamped = [min(max(end, 0), 40) for end in ends]
    if clamped == sorted(clamped):
        assert torch.equal(c, expected(a[1:-1], b[1:-1], clamped))


def test_groups_that_lie_more_than_32_bits_apart():
    memory = torch.empty(2**31 + 64, dtype=torch.float16, device=DEVICE)
    b = memory.as_strided((3, 8, 8), (2**30, 1, 8))
    for group in range(3):
        b[group] = 2**group
    for instance in KINDS:
        assert (multiplied(instance, b.new_ones(16, 8), b, [0, 0, 16]) == 32).all(), instance


def test_the_trial_passes_right_kernels_and_fails_one_that_leaves_out_a_term():
    key = OPERATION.problem(rows=40, groups=4, n=24, k=520, dtype="float16", skew=1)
    trial, ours = (
        SPACE.trial(key, 2, torch.device(DEVICE)),
        SPACE.plan(KINDS[0], key, GPU).runner(GPU),
    )

    def careless(operands):
        a = operands.a.clone()
        a[:, -1] = 0
        ours(operands._replace(a=a))

    assert trial.is_right(ours) and trial.is_right(SPACE.plan(VENDOR, key, GPU).runner(GPU), False)
    assert not trial.is_right(careless) and not trial.is_right(lambda operands: None)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"rows": -1}, "rows must be a whole number"),
        ({"n": "wide"}, "n must be a whole number"),
        ({"layout": "cc"}, "layout must be rc or rr"),
        ({"dtype": "float32"}, "dtype must be bfloat16 or float16"),
        ({"skew": 9}, "skew must be"),
        ({"m": 1}, "no key 'm'"),
    ],
)
def test_a_wrong_key_is_named(change, words):
    with pytest.raises(InputError, match=words):
        OPERATION.problem(**{"rows": 1, "groups": 2, "n": 8, "k": 8} | change)


@pytest.mark.parametrize("change", [{"k": 12}, {"groups": 1025}, {"rows": 0}, {"rows": 2**25}])
def test_sizes_beyond_the_kernels_get_no_plan(change):
    key = OPERATION.problem(**{"rows": 1, "groups": 2, "n": 8, "k": 8} | change)
    with pytest.raises(InputError, match=operation_of(key).refusal(key)[:20]):
        SPACE.plan(KINDS[0], key, GPU)
