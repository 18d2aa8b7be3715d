"""What collecting and training ask of the operations that have groups."""

import numpy as np
import pytest

from gemmpick.core.instance import VENDOR
from gemmpick.kernels import operation_named, operation_of
from gemmpick.selector.cards import H100
from gemmpick.selector.predictor import FeatureMaker


@pytest.fixture(params=["grouped_mm", "experts"])
def operation(request):
    return operation_named(request.param)


def changed(operation, key, **changes):
    return operation.problem(**key.as_dict() | changes)


def test_a_larger_sample_extends_a_smaller_one_and_leaves_out_excluded_layers(operation):
    first = operation.sample(20, 1, operation.dtypes)
    assert operation.sample(40, 1, operation.dtypes)[:20] == first and len(set(first)) == 20
    shapes = {operation.shape(each) for each in first}
    others = operation.sample(200, 1, operation.dtypes, excluded=shapes)
    assert len(others) == 200 and shapes.isdisjoint(map(operation.shape, others))


@pytest.mark.usefixtures("gluon_is_available")
def test_every_sampled_problem_has_a_few_contenders_and_every_instance_gets_problems(operation):
    space, tried = operation.space, set()
    for key in operation.sample(600, 0, operation.dtypes):
        contenders = space.contenders(key, space.instances())
        assert operation_of(key).refusal(key) is None and VENDOR in contenders, key
        assert 3 <= len(contenders) <= 26, key
        tried.update(contenders)
    assert len(tried) == len(space.instances()) == len({x.name for x in space.instances()})
    assert {each.family for each in tried} == set(space.digests())


def test_skew_changes_the_report_but_not_the_shape_or_the_features(operation):
    sampled = operation.sample(30, 2, operation.dtypes)
    instances, found = operation.space.instances(), []
    for skew, word in ((0, "even"), (1, "skewed")):
        keys = [changed(operation, each, skew=skew) for each in sampled]
        assert {operation.groupings["routing"](each) for each in keys} == {word}
        assert list(map(operation.shape, keys)) == list(map(operation.shape, sampled))
        maker = FeatureMaker(
            operation.features(keys, np.ones(30), instances, H100, 0.02), instances
        )
        [(_, pairs)] = maker.of_many(keys, H100, np.ones((30, len(instances)), bool))
        (named, _), (terms, *_) = maker.named(pairs), maker.terms(pairs)
        assert np.isfinite(named).all() and (terms >= 0).all()
        found.append(named)
    assert np.array_equal(*found)
