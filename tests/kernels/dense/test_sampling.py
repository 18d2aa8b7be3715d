from collections import Counter

import pytest

from gemmpick.core.problem import LAYOUTS, Problem
from gemmpick.kernels.dense.operation import OPERATION
from gemmpick.kernels.dense.sampling import MAX_SIDE, sample
from gemmpick.kernels.dense.space import is_giant

DTYPES = ("bfloat16", "float16")


@pytest.fixture(scope="module")
def problems():
    return sample(5000, 0, DTYPES)


@pytest.mark.parametrize("side", "mnk")
def test_each_side_covers_every_octave_from_1_to_131072(problems, side):
    sizes = [getattr(problem, side) for problem in problems]
    assert min(sizes) == 1
    assert max(sizes) <= MAX_SIDE == 131072
    assert {size.bit_length() for size in sizes} >= set(range(1, 18))
    assert {size % 64 for size in sizes if size > 256} >= {0, 1, 8, 63}


def test_shapes_are_distinct_and_spelt_as_a_workloads_are(problems):
    assert len({problem[:3] for problem in problems}) == 5000
    assert all(Problem.checked(*problem) == problem for problem in problems)


def test_every_kind_of_problem_is_there(problems):
    kinds = Counter((problem.layout, problem.dtype) for problem in problems)
    assert set(kinds) == {(layout, dtype) for layout in LAYOUTS for dtype in DTYPES}
    assert any(problem.batch > 1 for problem in problems)
    assert any(problem.bias for problem in problems)
    assert any(problem.alignment for problem in problems)


def test_a_larger_count_extends_a_smaller_one_of_the_same_seed(problems):
    assert sample(300, 0, DTYPES) == problems[:300]
    assert len(set(sample(300, 1, DTYPES)) & set(problems[:300])) < 10
    assert sample(0, 0, DTYPES) == []


def test_only_what_was_asked_for():
    assert {each[4:6] for each in sample(200, 0, ["float16"], ["cr"])} == {("cr", "float16")}


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn"])
def test_excluded_shapes_are_replaced(dtype):
    excluded = {problem[:3] for problem in sample(400, 0, [dtype])[::2]}
    kept = sample(400, 0, [dtype], excluded=excluded)
    assert len(kept) == 400
    assert not excluded & {problem[:3] for problem in kept}


def test_giants_keep_to_their_quota_in_every_prefix(problems):
    giants = 0
    for made, problem in enumerate(problems):
        giants += is_giant(problem)
        assert giants <= 0.02 * made + 1
    assert giants >= 25


def test_torch_takes_every_fp8_problem():
    assert not any(map(OPERATION.refusal, sample(300, 0, ["float8_e4m3fn"])))
