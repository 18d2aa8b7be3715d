"""Problems that are far from all training data, and what `pick` says of its evidence."""

import json
import math
from dataclasses import replace

import pytest

from gemmpick import selector
from gemmpick.core.errors import InputError
from gemmpick.core.instance import VENDOR
from gemmpick.core.key import Key
from gemmpick.core.problem import Problem
from gemmpick.kernels.dense.sampling import sample
from gemmpick.selector import Selector
from gemmpick.selector.file import SelectorFile
from gemmpick.selector.installed import SHIPPED_FOLDER
from gemmpick.selector.ranges import doublings, far_sizes, ranges_of

UNBATCHED = {"batch": ((1.0, 1.0),)}
BATCHED = [each.resized(batch=4) for each in sample(60, 3, ["bfloat16"]) if each.batch == 1]


@pytest.fixture(scope="module")
def h100():
    return selector.load(f"{SHIPPED_FOLDER}/h100.json").file


def with_model(file, **changes):
    return Selector(file._replace(models=(replace(file.models[0], **changes),)))


@pytest.mark.parametrize(
    ("sizes", "far", "count"),
    [
        ({"m": 5}, {}, 0),
        ({"m": 15}, {}, 0),
        ({"m": 0}, {}, 0),
        ({"m": 16}, {"m": 8}, 1),
        ({"m": 1024}, {"m": 4096}, 2),
        ({"m": 1, "k": 8, "batch": 2}, {"k": 64, "batch": 1}, 3),
        ({"m": 2**40}, {"m": 4096}, 8),
    ],
)
def test_a_size_is_far_past_the_timed_ones_or_in_a_gap_between_them(sizes, far, count):
    ranges = ranges_of(Problem(m, 64, 64) for m in (1, 3, 8, 4096))
    problem = Problem(1, 64, 64).resized(**sizes)
    assert (far_sizes(ranges, problem), doublings(ranges, problem)) == (far, count)


def test_more_timings_close_a_gap():
    keys = [Key.checked({"rows": rows, "dtype": "half"}) for rows in (4, 32, 12)]
    assert far_sizes(ranges_of(keys[:2]), keys[2]) == {"rows": 32}
    assert ranges_of(keys[2:], ranges_of(keys[:2])) == {"rows": ((4, 32),)}


def test_a_far_problem_leaves_torch_only_if_each_learner_sees_a_large_gain(h100):
    near, far = (with_model(h100, ranges=each, far_margin=0.05) for each in ({}, UNBATCHED))
    outcomes = set()
    for problem in BATCHED:
        if (pick := near.ranking(problem, top=1)) == [VENDOR]:
            assert far.ranking(problem, top=1) == pick
            continue
        lead = near.evidence(problem).lead
        is_sure = 1 + min(lead.by_trees, lead.by_network) > (1 + lead.needed) * math.exp(0.1)
        assert far.ranking(problem, top=1) == (pick if is_sure else [VENDOR])
        outcomes.add(is_sure)
    assert outcomes == {False, True}


def test_a_problem_that_is_not_far_is_ranked_as_with_no_ranges(h100):
    near, far = (with_model(h100, ranges=each, far_margin=0.05) for each in ({}, UNBATCHED))
    for problem in (each.resized(batch=1) for each in BATCHED[:10]):
        assert far.ranking(problem) == near.ranking(problem)


def test_a_far_problem_is_said_to_be_so(h100):
    far = with_model(h100, ranges=UNBATCHED)
    found = far.evidence(BATCHED[0])
    assert (found.confidence, found.far) == ("low", {"batch": 1})
    said = "far from all training data: batch is 4, and the nearest that was timed is 1"
    assert said in " ".join(far.explain(BATCHED[0]).path)


def test_each_learners_lead_is_what_it_would_predict_alone(h100):
    problem, whole, network = Problem(16, 50257, 768), Selector(h100), h100.models[0].network
    found = whole.evidence(problem)
    assert (found.confidence, found.lead.over) == ("high", "torch")
    both = [whole.ranking(problem, top=1)[0], VENDOR]
    for lead, own in zip(found.lead[1:4], (network, None, network._replace(share=1)), strict=True):
        picked_us, torch_us = with_model(h100, network=own).predicted_us(problem, both)
        assert 1 + lead == pytest.approx(torch_us / picked_us, rel=1e-4)


def test_the_nearest_measured_problems_come_with_their_winners(h100):
    whole = Selector(h100)
    listed = max(h100.measured, key=lambda each: each.k)
    assert whole.evidence(listed).confidence == "measured"
    nearest = whole.evidence(listed.resized(k=listed.k + 16)).nearest
    assert next(iter(nearest)) == listed and len(nearest) == 3
    assert nearest.items() <= whole.measured.items()


@pytest.mark.parametrize(
    "ranges", [{"m": [[0, 4]]}, {"m": []}, {"m": [[1, math.nan]]}, {"1);": [[1, 2]]}, 3]
)
def test_damaged_ranges_are_refused(pooled, ranges):
    data = json.loads(pooled.to_json())
    data["models"][0]["ranges"] = ranges
    with pytest.raises(InputError, match="damaged"):
        SelectorFile.from_json(json.dumps(data))
