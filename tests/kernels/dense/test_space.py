import json
from collections import Counter
from pathlib import Path

import pytest

from gemmpick.collect.collector import contenders
from gemmpick.core.dtypes import alignment_of
from gemmpick.core.instance import VENDOR, Instance
from gemmpick.core.problem import Problem
from gemmpick.kernels.common.call import Call
from gemmpick.kernels.dense import families
from gemmpick.kernels.dense.space import SPACE
from gemmpick.selector.cards import H100
from tests.kinds import thinned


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
    for instance in thinned(contenders(Problem(1, 4096, 4096), families.space()), 10):
        if "split_k" not in instance.params:
            plans = [SPACE.plan(instance, Problem(m, 4096, 4096), H100) for m in (1, 7, 16, 100)]
            assert len({tuple(plan.binaries(H100)) for plan in plans}) == 1


@pytest.mark.parametrize("alignment", [(16, 16, 16), (2, 4, 8), (8, 2, 16)])
@pytest.mark.parametrize("length", [64, 30, 7])
def test_made_up_strides_have_the_problems_alignment(alignment, length):
    call = Call.of(Problem(5, length, length).aligned(alignment))
    assert tuple(alignment_of(2 * matrix.row_stride) for matrix in call[1:]) == alignment
    assert all(matrix.row_stride >= length for matrix in call[1:])


def test_a_name_spells_its_instance_and_the_legality():
    spelt = SPACE.instance_named("tma_split_k_32x128x128_s3_w8_k32_f4_swap_fp8")
    assert spelt not in SPACE.instances() and spelt.family == "tma_split_k"
    assert spelt.legality.kinds == (("rc", "float8_e4m3fn"),)
    assert spelt.legality.shared_bytes == 3 * (32 + 128) * 128 + 1024
    assert {("start_inputs", 16, 16), ("m", 1, 256)} <= set(spelt.legality.bounds)


def test_every_name_that_the_first_release_ran_still_spells_the_same_instance():
    for line in Path(__file__).with_name("unlisted.txt").read_text().splitlines():
        name, params = line.split(maxsplit=1)
        instance = SPACE.instance_named(name)
        assert instance.settings == tuple(json.loads(params).items()), name
        assert instance.legality.fits(H100), name


@pytest.mark.parametrize(
    "name",
    [
        "",
        "tiled",
        "tiled_48x64x32_s3_w4",
        "tiled_64x64x32_s0_w4",
        "tiled_64x64x32_s03_w4",
        "tiled_64x64x32_s3_w3",
        "tiled_64x64x32_s3_w4_k8",
        "split_k_64x64x32_s3_w4",
        "split_k_64x64x32_s3_w4_k512_f2",
        "persistent_tma_64x64x64_s4_w4_p1_e4",
        "preshuffled_64x64x256_s4_w4_fp8",
        "gemv_2x4x1024_s1_w4",
        "warp_specialised_256x128x128_s4_w8_p1_e1_fp8",
        pytest.param(f"tiled_{'9' * 5000}x64x32_s3_w4", id="a huge side"),
    ],
)
def test_a_name_that_no_kernel_would_run_right_is_unknown(name):
    assert SPACE.instance_named(name) is None
