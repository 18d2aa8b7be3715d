"""What is particular to each untimed family. test_products.py has the hazards that all share."""

import pytest
import torch

import gemmpick
from gemmpick.core.problem import Problem, Variant
from gemmpick.kernels.dense import families
from gemmpick.kernels.dense.call import Call
from gemmpick.kernels.dense.launch import runner
from gemmpick.kernels.dense.trial import DenseTrial
from gemmpick.runtime.choice import card_of
from gemmpick.selector.cards import H100
from tests.kernels.untimed import candidates
from tests.kinds import one_of_each_kind
from tests.products import DEVICE, exact, matrix, operands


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


@pytest.fixture
def tf32():
    torch.backends.cuda.matmul.allow_tf32 = True
    yield
    torch.backends.cuda.matmul.allow_tf32 = False


def rounding_instances(a, b):
    found = one_of_each_kind([each for each in candidates(a, b) if each.family == "rounded_tf32"])
    assert len(found) == 3  # ordinary loads, split or not, and TMA
    return found


@pytest.mark.parametrize("layout", ["rc", "cr"])
def test_rounded_products_with_a_bias(tf32, layout):
    a, b = operands(20, 36, 200, layout, torch.float32)
    bias = matrix(1, 36, dtype=torch.float32)[0]
    for instance in rounding_instances(a, b):
        assert torch.equal(gemmpick.linear(a, b.t(), bias, instance=instance), exact(a, b, bias))


def test_tf32_inputs_are_rounded_to_the_nearest_even(tf32):
    """TF32 has steps of 1/1024 from 1 to 2. Truncation would give 0, 0, 0, 1, 1 and 1023."""
    given = torch.tensor([0.25, 0.5, 0.75, 1.5, 1.25, 1023.75], device=DEVICE)
    nearest = torch.tensor([0, 0, 1, 2, 1, 1024], device=DEVICE)
    values, expected = (
        torch.cat([1 + x / 1024, -1 - x / 1024]).repeat(128, 1) for x in (given, nearest)
    )
    eye = torch.eye(128, device=DEVICE)
    for instance in rounding_instances(eye, values):
        assert torch.equal(gemmpick.matmul(eye, values, instance=instance), expected), instance
        assert torch.equal(gemmpick.matmul(values.t(), eye, instance=instance), expected.t())


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("bits", [0x7FFFFFFF, -1, 0x7F800000])
def test_rounding_keeps_nan_and_infinity(tf32, bits):
    a, b = torch.ones(16, 128, device=DEVICE), torch.ones(128, 16, device=DEVICE)
    a.view(torch.int32)[0, 0] = bits
    for instance in rounding_instances(a, b):
        result = gemmpick.matmul(a, b, instance=instance)
        torch.testing.assert_close(result, exact(a, b), equal_nan=True)


def test_rounded_instances_need_tf32_to_be_allowed():
    for instance in families.FAMILIES["rounded_tf32"].instances:
        problem = Problem(64, 64, 512, dtype="float32")
        assert instance.legality.admits(problem._replace(variant=Variant(tf32=True)))
        assert not instance.legality.admits(problem)


@pytest.mark.gpu
def test_tf32_errors_are_as_small_as_cublas(tf32):
    a, b = torch.rand(512, 512, device="cuda"), torch.rand(512, 512, device="cuda").t()
    reference = a.double() @ b.double()

    def error(instance):
        return (gemmpick.matmul(a, b, instance=instance) - reference).abs().mean().item()

    assert error("tma_64x64x32_s6_w4_fp32") > 5 * error("torch")  # which truncates
    for instance in rounding_instances(a, b):
        assert error(instance) <= 2 * error("torch"), instance
