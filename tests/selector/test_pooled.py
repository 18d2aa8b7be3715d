"""A model whose large family shares its rates, and which knows the kernel that torch runs."""

import math
from dataclasses import replace

import numpy as np
import pytest

from gemmpick.core.instance import VENDOR
from gemmpick.core.problem import Problem
from gemmpick.kernels.dense.sampling import sample
from gemmpick.selector import Selector
from gemmpick.selector.cards import H100
from gemmpick.selector.file import SelectorFile
from gemmpick.selector.measured import with_winners
from gemmpick.selector.predictor import Predictor, first_in_order

PROBLEM = Problem(1024, 4096, 2048)


@pytest.fixture(scope="module")
def picker(pooled):
    return Selector(pooled)


def library_kernels(picker, problem=PROBLEM):
    return [each for each in picker.ranking(problem) if each.family == "cublaslt"]


def test_the_file_keeps_it_and_writes_each_name_once(pooled, picker):
    text = pooled.to_json()
    again = SelectorFile.from_json(text)
    assert again == pooled and again.to_json() == text
    assert list(map(tuple, again.instances)) == list(map(tuple, pooled.instances))
    assert Selector(again).ranking(PROBLEM) == picker.ranking(PROBLEM)
    assert text.count(f'"{library_kernels(picker)[0].name}"') == 1


def test_the_top_is_the_start_of_the_whole_ranking(picker):
    whole = picker.ranking(PROBLEM)
    assert len(whole) > 300
    for top in (1, 3, 40, len(whole) + 1):
        assert picker.ranking(PROBLEM, top=top) == whole[:top]


@pytest.mark.parametrize("count", [0, 1, 128, 999, 1000, None])
def test_a_partial_sort_breaks_ties_as_a_stable_one(count):
    values = np.random.default_rng(0).integers(20, size=1000) * 1.0
    assert first_in_order(values, count).tolist() == values.argsort(kind="stable")[:count].tolist()


def test_torch_is_predicted_as_the_kernel_that_it_runs_and_that_kernel_leads_it(picker):
    [unknown] = picker.predicted_us(PROBLEM, [VENDOR])
    kernels = library_kernels(picker)
    for baseline in (kernels[0], kernels[-1]):
        [alone] = picker.predicted_us(PROBLEM, [baseline])
        both = picker.predicted_us(PROBLEM, [VENDOR, baseline], baseline=baseline)
        assert both == pytest.approx([alone, alone], rel=1e-5)
        assert not math.isclose(alone, unknown, rel_tol=1e-3)
        ranking = picker.ranking(PROBLEM, baseline=baseline)
        assert ranking.index(baseline) + 1 == ranking.index(VENDOR)


def test_a_baseline_that_is_no_instance_is_predicted_by_its_parameters(picker):
    near = library_kernels(picker)[0]
    stranger = near._replace(name="new", settings=tuple((near.params | {"block_m": 24}).items()))
    times = [picker.predicted_us(PROBLEM, [VENDOR], baseline=x) for x in (None, near, stranger)]
    assert len({time for [time] in times}) == 3
    assert set(picker.ranking(PROBLEM, baseline=stranger)) == set(picker.ranking(PROBLEM))


def test_a_model_that_never_saw_a_baseline_ignores_one(pooled, picker):
    blind = Selector(pooled._replace(models=(replace(pooled.models[0], knows_baselines=False),)))
    assert blind.ranking(PROBLEM, baseline=library_kernels(picker)[-1]) == picker.ranking(PROBLEM)


def test_only_a_measured_torch_gives_way_to_its_own_kernel(pooled, picker):
    *_, other, twin = library_kernels(picker)
    by_torch, by_other = (Selector(with_winners(pooled, {PROBLEM: x})) for x in (VENDOR, other))
    assert by_torch.ranking(PROBLEM, top=2, baseline=twin) == [twin, VENDOR]
    assert "same kernel" in by_torch.explain(PROBLEM, baseline=twin).path[0]
    assert by_torch.ranking(PROBLEM, top=1) == [VENDOR]
    assert by_other.ranking(PROBLEM, top=1, baseline=twin) == [other]


def test_many_problems_at_once_are_ranked_as_each_alone(pooled, picker):
    large = [PROBLEM._replace(m=m) for m in (512, 768, 1536)]
    predictor = Predictor(pooled.models[0], pooled.instances)
    for problems in (large, sample(30, 2, ["bfloat16"])):
        baselines = [
            [None, *library_kernels(picker, x)][-(at % 2)] for at, x in enumerate(problems)
        ]
        legal = np.array([[x.legality.admits(p) for x in pooled.instances] for p in problems])
        costs = predictor.of_many(
            problems, H100, legal, pooled.models[0].shortlist, baselines
        ).costs
        for problem, baseline, own in zip(problems, baselines, costs, strict=True):
            first = [pooled.instances[at] for at in own.argsort(kind="stable")[:3]]
            assert first == picker.ranking(problem, top=3, baseline=baseline)


def test_torch_is_not_ranked_where_its_kernel_is_known_to_be_wrong(picker):
    right = next(each for each in picker.ranking(PROBLEM) if each.family == "cublaslt")
    wrong = right._replace(legality=right.legality._replace(kinds=()))
    ranked = (set(picker.ranking(PROBLEM, baseline=each)) for each in (right, wrong))
    assert next(ranked) - next(ranked) == {VENDOR}
