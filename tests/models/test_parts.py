import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gemmpick.core.errors import InputError
from gemmpick.core.instance import VENDOR, Instance
from gemmpick.core.legality import Legality
from gemmpick.core.problem import LAYOUTS, Problem
from gemmpick.kernels.dense.features import features_for
from gemmpick.models import portfolio
from gemmpick.models import timings as timings_module
from gemmpick.models.fitting import fit
from gemmpick.models.settings import TrainingSettings
from gemmpick.models.split import Split
from gemmpick.models.timings import Timings, legal_pairs
from gemmpick.models.tree import synthetic
from gemmpick.selector.cards import H100
from gemmpick.selector.pairs import FeatureMaker
from tests.models import simulated

SIZES = st.integers(0, 2**40)
PROBLEMS = st.tuples(SIZES, SIZES, SIZES, st.integers(0, 9), st.sampled_from(LAYOUTS)).map(
    lambda fields: Problem(*fields)
)


def features(problem, **params):
    instance = Instance("one", "any", tuple(params.items()))
    described = features_for([instance], H100, margin=0.01, usual=1e12)
    maker = FeatureMaker(described, [instance])
    [(_, pairs)] = maker.of_many([problem], H100, np.ones((1, 1), bool))
    in_training, at_a_pick = (
        (*maker.named(each), *maker.terms(each))
        for each in (pairs, maker.of_one(problem, H100, np.array([0])))
    )
    assert all((a == b).all() for a, b in zip(in_training, at_a_pick, strict=True))
    return dict(zip(described.named, at_a_pick[0][:, 0], strict=True))


def test_waves_and_waste():
    found = features(Problem(1000, 17 * 128, 640), block_m=128, block_n=128, block_k=64, stages=4)
    assert found["resident_blocks"] == 1
    assert (found["tiles_m"], found["tiles_n"], found["waves"], found["k_steps"]) == (8, 17, 2, 10)
    assert found["wave_fill"] == pytest.approx(136 / 264)
    assert found["used_m"] == 1000 / 1024


@pytest.mark.parametrize(
    ("tile", "blocks"),
    [({"block_m": 16, "block_n": 16, "entries": 4}, 251), ({"block_n": 256, "cells": 1}, 137)],
)
def test_a_block_can_span_batch_entries(tile, blocks):
    assert features(Problem(7, 5, 16, 1001), **tile)["blocks_per_sm"] == pytest.approx(blocks / 132)


@pytest.mark.parametrize(("timed", "is_trusted"), [(20, False), (220, True)])
def test_an_instance_timed_on_few_of_many_problems_is_trusted_if_those_are_enough(
    timed, is_trusted
):
    problems, twin = simulated.problems(500), simulated.tiled(64, 64)._replace(name="twin")

    def measure(problem, instance):
        row = simulated.measured(problem, instance)
        if instance != twin:
            return row
        return row._replace(time_us=2 * row.time_us) if problem in problems[:timed] else None

    timings = Timings.of(simulated.dataset(problems, measure, (*simulated.INSTANCES, twin)))
    settings = TrainingSettings(rounds=2, network_steps=0)
    [model] = fit(timings, timings, H100, settings).file.models
    assert (model.costs.shortlist_scales[timings.instances.index(twin)] == 1) == is_trusted


@pytest.mark.parametrize(
    ("n", "k", "splits"), [(64, 8192, 16), (64, 192, 3), (2048, 8192, 8), (65536, 8192, 2)]
)
def test_splits_follow_the_fill(n, k, splits):
    tile = {"block_m": 16, "block_n": 64, "block_k": 64}
    assert features(Problem(16, n, k), **tile, split_k=16, fill=2)["splits"] == splits


@given(PROBLEMS)
def test_features_are_finite_and_the_same_in_training_and_at_a_pick(problem):
    assert np.isfinite([*features(problem, block_m=16, block_n=16, block_k=16).values()]).all()


@given(st.lists(PROBLEMS, min_size=1))
def test_legal_pairs_agree_with_legality(problems):
    narrow = Legality((("rr", "bfloat16"),), (("m", 5, 2**20), ("vector_c", 4, 16)))
    instances = [*simulated.INSTANCES, Instance("narrow", "any", (), narrow)]
    expected = [[one.legality.admits(problem) for one in instances] for problem in problems]
    assert legal_pairs(problems, instances).tolist() == expected


def test_a_shape_is_held_out_in_every_form_and_whatever_else_is_there():
    problems = simulated.problems(1000)
    held = Split().held_out(problems)
    assert 0.12 < held.mean() < 0.18
    others = [p._replace(layout="cc", dtype="float16", batch=3) for p in problems[:100]]
    assert Split().held_out(others).tolist() == held[:100].tolist()
    assert Split(seed=1).held_out(problems).tolist() != held.tolist()


def test_a_weight_matrix_is_held_out_at_every_m():
    problems = simulated.problems(200)
    taller = [problem._replace(m=problem.m + 1) for problem in problems]
    assert Split("nk").held_out(problems).tolist() == Split("nk").held_out(taller).tolist()
    assert Split("mnk").held_out(problems).tolist() != Split("mnk").held_out(taller).tolist()


@given(st.integers(0, 1000), st.sampled_from([0.001, 0.15, 0.9]))
def test_neither_side_of_a_split_is_empty(seed, share):
    problems = [Problem(m, 8, 8) for m in range(10)]
    assert 0 < Split("mnk", share, seed).suited_to(problems).held_out(problems).sum() < 10


def test_the_portfolio_takes_winners_and_leaves_the_rest():
    useless = simulated.tiled(16, 16)
    problems = [Problem(16, 32, 4096), Problem(8192, 8192, 4096)]
    instances = (VENDOR, simulated.tiled(32, 64), simulated.tiled(128, 128), useless)

    def measure(problem, instance):
        return simulated.measured(problem, instance)._replace(
            **({"time_us": 1e6} if instance == useless else {})
        )

    timings = Timings.of(simulated.dataset(problems, measure, instances))
    chosen = {timings.instances[column] for column in portfolio.choose(timings, timings, 64)}
    assert chosen == set(instances[:3])


def test_synthetic_problems_keep_poor_alignment_and_stay_in_range():
    known = [Problem(64, 50257, 768), Problem(4096, 1001, 4096), Problem(512, 30523, 1024)]
    made = synthetic.problems_like(Timings.of(simulated.dataset(known)), 500, seed=0)
    assert len(set(made)) > 200
    assert all(p.n % 2 and p.k % 16 == 0 and 64 <= p.m <= 4096 and p.batch == 1 for p in made)


def test_too_many_pairs_are_refused(monkeypatch):
    monkeypatch.setattr(timings_module, "MAX_PAIRS", 50)
    with pytest.raises(InputError, match="past the limit of 50 pairs"):
        Timings.of(simulated.dataset(simulated.problems(10)))
