from collections import Counter
from pathlib import Path

import pytest

from benchmarks import suites
from gemmpick.core.instance import VENDOR
from gemmpick.dataset import BUNDLED
from gemmpick.experiments.api.inputs import shapes_of
from gemmpick.kernels import operation_named, operation_of
from gemmpick.selector.cards import H100
from gemmpick.selector.installed import SHIPPED_FOLDER
from tests.conftest import ROOT

OPERATION = operation_named("block_scaled_mm")
FP8 = ["float8_e4m3fn"]


def test_a_sample_extends_a_smaller_one_and_leaves_out_excluded_shapes():
    sample = OPERATION.sample(300, 1, FP8)
    assert OPERATION.sample(20, 1, FP8) == sample[:20] and operation_of(sample[0]) is OPERATION
    shapes = set(map(OPERATION.shape, sample))
    assert len(shapes) == 300
    assert not shapes & set(map(OPERATION.shape, OPERATION.sample(50, 1, FP8, excluded=shapes)))


@pytest.mark.usefixtures("gluon_is_available")
def test_every_sampled_problem_has_a_choice_and_every_instance_is_timed():
    space, timed = OPERATION.space, Counter()
    for key in OPERATION.sample(300, 0, FP8):
        contenders = space.contenders(key, space.instances())
        assert not operation_of(key).refusal(key) and VENDOR in contenders and len(contenders) > 3
        timed.update(each.name for each in contenders)
    assert len(timed) == len(space.instances()) and min(timed.values()) >= 10
    assert all(each.legality.fits(H100) for each in space.instances())


def test_an_evaluation_says_which_problems_torch_had_to_pad(cli):
    timings = BUNDLED.parent / OPERATION.name / "h200.parquet"
    selector = Path(SHIPPED_FOLDER, OPERATION.name, "h200.json")
    said = " ".join(cli("evaluate", timings, "--selector", selector).stdout.split())
    assert "whose M is not a multiple of 4" in said and "preshuffled" not in said


def test_work_counts_the_scales():
    work = OPERATION.work(OPERATION.problem(m=2, n=256, k=384))
    assert work[:2] == (2 * 2 * 256 * 384, (2 + 256) * 384 + 2 * 2 * 256 + 4 * (2 + 2) * 3)


@pytest.mark.parametrize(
    ("named", "message"),
    [
        ({"m": 1, "n": 16}, "needs k"),
        ({"m": -1, "n": 16, "k": 16}, "m must"),
        ({"m": 1, "n": 16, "k": 16, "rows": 1}, "no rows"),
        ({"m": 1, "n": 16, "k": 16, "out_dtype": "int8"}, "out_dtype must"),
    ],
)
def test_a_wrong_key_is_named(named, message):
    with pytest.raises(ValueError, match=message):
        OPERATION.problem(**named)


def test_the_llm_block_suite_has_the_sizes_of_llm_fp8_and_can_be_excluded():
    path = ROOT / "benchmarks/llm_block.csv"
    rows = map(suites.workload_row, suites.results("llm_fp8"))
    assert shapes_of(path, OPERATION.name) == {(x["m"], x["n"], x["k"]) for x in rows}
