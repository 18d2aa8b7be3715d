"""What is particular to each untimed family. test_products.py has the hazards that all share."""

import pytest
import torch

import gemmpick
from gemmpick.core.problem import Problem
from gemmpick.kernels.dense import families
from gemmpick.kernels.dense.call import Call
from gemmpick.kernels.dense.launch import runner
from gemmpick.kernels.dense.trial import DenseTrial
from gemmpick.runtime.choice import card_of
from gemmpick.selector.cards import H100
from tests.products import DEVICE, exact, operands


def plan_of(name, problem, gpu=H100):
    instance = families.named()[name]
    return families.FAMILIES[instance.family].plan(instance.params, Call.of(problem), gpu)


def is_right(name, problem, sms=132):
    call = Call.of(problem)
    run = runner(families.named()[name], call, card_of(0)._replace(sms=sms))
    return DenseTrial(call, 1, torch.device(DEVICE)).is_right(run)


def test_an_untimed_instance_is_not_offered_and_runs_by_name():
    a, b = operands(24, 136, 776)
    assert not set(families.untimed()) & {*families.space(), *gemmpick.candidates(a, b)}
    assert torch.equal(gemmpick.matmul(a, b, instance="uneven_64x96x64_s5_w4"), exact(a, b))


def test_untimed_instances_fit_the_card_under_distinct_names():
    untimed = families.untimed()
    assert len({each.name for each in untimed}) == len(untimed)
    assert all(each.legality.fits(H100) for each in untimed)


def test_admitting_families_adds_their_digests_and_changes_no_other(monkeypatch):
    untimed, before = families.UNTIMED, families.family_digests()
    monkeypatch.setattr(families, "UNTIMED", ())
    added = dict(families.family_digests().items() - before.items())
    assert set(added) == set(untimed) and len(set(added.values())) == len(added)


def test_the_digest_reaches_a_gluon_kernel(monkeypatch):
    from gemmpick.kernels.dense.device import warp_specialised

    monkeypatch.setattr(families, "UNTIMED", ())
    before = families.family_digests()["warp_specialised"]
    monkeypatch.setattr(warp_specialised, "release", warp_specialised.advanced)
    assert families.family_digests()["warp_specialised"] != before


@pytest.mark.parametrize("name", [each.name for each in families.FAMILIES["uneven"].instances])
def test_uneven_tiles_meet_with_no_gap(name):
    assert is_right(name, Problem(200, 200, 72, dtype="float16", bias=True))


@pytest.mark.parametrize(("sms", "splits"), [(4, 2), (8, 4), (132, 8)])
def test_a_cluster_is_a_power_of_two_of_blocks(sms, splits):
    name, problem = "cluster_split_k_32x32x64_s3_w4_k8_f2", Problem(29, 90, 600, dtype="float16")
    assert plan_of(name, problem, H100._replace(sms=sms)).launches[0].grid == (3, splits)
    assert is_right(name, problem, sms)


@pytest.mark.parametrize(("sms", "blocks"), [(6, [4 + 2]), (5, [5 + 3, 1]), (4, [4 + 2 * 2, 2])])
def test_only_the_tiles_of_the_last_wave_are_split(sms, blocks):
    name = "last_wave_128x128x64_s6_w8_f1_t8"
    problem = Problem(130, 100, 840, 3, dtype="float16", bias=True)  # six tiles of 14 steps
    launches = plan_of(name, problem, H100._replace(sms=sms)).launches
    assert [each.grid[0] for each in launches] == blocks
    assert is_right(name, problem, sms)
