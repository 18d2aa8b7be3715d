import json
from collections import Counter

import pytest

from gemmpick.collect.collector import contenders
from gemmpick.core.dtypes import alignment_of
from gemmpick.core.instance import VENDOR, Instance
from gemmpick.core.problem import Problem
from gemmpick.kernels.common.call import Call
from gemmpick.kernels.dense import families
from gemmpick.selector.cards import H100


def test_the_space_has_every_family_and_distinct_names():
    space = families.space()
    assert max(Counter(each.name for each in space).values()) == 1
    assert {each.family for each in space} == set(families.FAMILIES)
    for dtype in ("float16", "bfloat16"):
        assert sum(("rc", dtype) in each.legality.kinds for each in space if each != VENDOR) >= 150
    assert all(each.legality.fits(H100) for each in space)


def test_instances_survive_being_stored():
    for instance in families.space():
        stored = Instance.from_json(json.loads(json.dumps(instance.to_json())))
        assert (stored, stored.legality) == (instance, instance.legality)


@pytest.mark.parametrize("problem", [Problem(0, 8, 8), Problem(8, 8, 0), Problem(2**31, 8, 8)])
def test_only_torch_takes_what_the_kernels_cannot_index(problem):
    assert contenders(problem, families.space()) == [VENDOR]


def test_m_is_no_part_of_a_binary():
    for instance in contenders(Problem(1, 4096, 4096), families.space()):
        if "split_k" not in instance.params:
            calls = [Call.of(Problem(m, 4096, 4096)) for m in (1, 7, 16, 100)]
            assert len({tuple(families.binaries(instance, call, H100)) for call in calls}) == 1


@pytest.mark.parametrize("alignment", [(16, 16, 16), (2, 4, 8), (8, 2, 16)])
@pytest.mark.parametrize("length", [64, 30, 7])
def test_made_up_strides_have_the_problems_alignment(alignment, length):
    call = Call.of(Problem(5, length, length).aligned(alignment))
    assert tuple(alignment_of(2 * matrix.row_stride) for matrix in call[1:]) == alignment
    assert all(matrix.row_stride >= length for matrix in call[1:])
