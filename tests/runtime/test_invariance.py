"""`batch_invariant=True`: which instances it may pick, that they agree, and when it refuses."""

import random
from collections import defaultdict
from contextlib import suppress

import pytest
import torch

import gemmpick
from gemmpick.core.dtypes import FP8
from gemmpick.core.errors import UnavailableError
from gemmpick.core.instance import VENDOR
from gemmpick.core.problem import Problem, Variant
from gemmpick.kernels import OPERATIONS, operation_named
from gemmpick.kernels.dense.space import SPACE
from gemmpick.runtime import invariance, library, ranking, settings, warming
from gemmpick.runtime.ranges import with_rows
from gemmpick.runtime.selectors import card_of
from gemmpick.selector import Selector, cards
from gemmpick.selector.file import SelectorFile
from tests.kernels.experts.layers import layer
from tests.operations import OF_GRADIENTS
from tests.products import DEVICE, matrix
from tests.runtime import same_bits
from tests.runtime.picks import LARGE, SMALL, names, ran, same, whole

FEW_ROWS, LIBRARY = "swapped_16x64x64_s4_w4", "cublaslt_8x64x64_c1x1_o3"


def rank(*every):
    instances = (*map(settings.instance_of, every), VENDOR)
    file = SelectorFile.plain(cards.H100, instances, range(len(instances)))
    gemmpick.configure(selector=Selector(file), batch_invariant=True)


def choices(problem, gpu=cards.H100):
    return [each.name for each in ranking.required(problem, gpu).instances]


def test_each_m_gets_the_fastest_member_of_the_class():
    rank("gemv_1x4x2048_s1_w4", "split_k_16x64x64_s4_w4_k16_f4_swap", FEW_ROWS, LARGE)
    assert [choices(Problem(m, 512, 512))[0] for m in (1, 100, 500)] == [FEW_ROWS] * 2 + [LARGE]


def test_a_library_of_another_version_is_no_member(monkeypatch):
    for is_tested, first in ((True, LIBRARY), (False, LARGE)):
        monkeypatch.setattr(library, "is_tested", lambda answer=is_tested: answer)
        rank(LIBRARY, LARGE)
        assert choices(Problem(8, 512, 512))[0] == first


def test_torch_is_not_picked_where_it_is_fastest(launches, selector_file):
    vendor, *others = selector_file.instances
    renamed = selector_file._replace(instances=(vendor._replace(name="cublas"), *others))
    gemmpick.configure(selector=Selector(renamed), batch_invariant=True)
    for m in (1, 17, 70):
        x, weight = whole(m, 16), whole(8, 16)
        same(gemmpick.linear(x, weight), x @ weight.t())
    assert names(launches) == [SMALL, LARGE, LARGE]


@pytest.mark.parametrize("name", [x for x in OPERATIONS if x not in OF_GRADIENTS])
def test_every_problem_has_a_member_with_no_selector(name, monkeypatch):
    monkeypatch.setattr(ranking, "selector_of", lambda *_: None)
    gemmpick.configure(batch_invariant=True)
    operation = operation_named(name)
    dtypes = (*operation.dtypes, "float32", FP8) if name == "dense" else operation.dtypes
    for problem in operation.sample(60, 0, dtypes):
        for sized in (with_rows(problem, rows) for rows in (1, 17, 2048, 16384)):
            if not operation.refusal(sized):
                [instance] = ranking.required(sized, cards.H100).instances
                assert invariance.is_member(instance, problem), sized


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_an_older_card_has_members(dtype, monkeypatch):
    monkeypatch.setattr(ranking, "selector_of", lambda *_: None)
    gemmpick.configure(batch_invariant=True)
    assert "torch" not in choices(Problem(17, 4096, 4095, dtype=dtype), cards.named("A100"))


def test_the_classes_name_families_that_exist():
    for name, members in invariance.CLASSES.items():
        known = operation_named(name if name in OPERATIONS else "dense").space.families
        assert set(members.families.split()) <= {x.removeprefix(f"{name}_") for x in known}


@pytest.fixture
def invariant(selected):
    gemmpick.configure(batch_invariant=True)


def test_a_form_that_no_kernel_takes_warns_with_each_reason(invariant):
    with pytest.warns(UserWarning, match="not batch-invariant: a matrix has no contiguous side"):
        gemmpick.linear(whole(8, 32)[::2, ::2], whole(8, 16))
    with pytest.warns(UserWarning, match="not batch-invariant: there are no kernels for float64"):
        gemmpick.linear(whole(4, 16).double(), whole(8, 16).double())


def test_a_pin_outside_the_class_warns(invariant):
    gemmpick.configure(pins={Problem(4, 8, 16, dtype="float16"): "torch"})
    with pytest.warns(UserWarning, match="not batch-invariant, because it is pinned to torch"):
        gemmpick.linear(whole(4, 16), whole(8, 16))


@pytest.mark.filterwarnings("ignore:.*failed to compile")
def test_it_raises_on_every_call_where_no_member_loads(invariant, monkeypatch):
    monkeypatch.setattr(SPACE, "plan", lambda *_: 1 / 0)
    for _ in range(2):
        with pytest.raises(ValueError, match=r"4x8x16.*cannot be batch-invariant.*failed to comp"):
            gemmpick.linear(whole(4, 16), whole(8, 16))


def test_it_raises_for_fp8_that_no_kernel_takes(invariant):
    a, one = matrix(16, 32, dtype=torch.float8_e4m3fn), torch.ones((), device=DEVICE)
    with pytest.raises(ValueError, match="cannot be batch-invariant: the tensors differ in dtype"):
        gemmpick.scaled_mm(a.to(torch.float8_e5m2), a.t(), one, one, out_dtype=torch.half)


def test_it_raises_for_experts_that_torch_would_run(invariant):
    given = layer(2, experts=2)
    given["x"].requires_grad_()
    with pytest.raises(ValueError, match="cannot be batch-invariant: the call needs gradients"):
        gemmpick.experts(**given)
    gemmpick.experts(**given, instance="torch")


@pytest.mark.filterwarnings("error:.*invariant")
def test_an_empty_batch_passes(invariant):
    assert gemmpick.linear(whole(0, 16), whole(8, 16)).shape == (0, 8)


CASES = {
    "16 bits": lambda: same_bits.dense("bfloat16"),
    "16 bits with a bias": lambda: same_bits.dense("bfloat16", bias=True, layout="rr"),
    "16 bits unaligned": lambda: same_bits.dense("bfloat16", alignment=(2, 16, 16)),
    "float32": lambda: same_bits.dense("float32", 512),
    "tf32": lambda: same_bits.dense("float32", 512, variant=Variant(tf32=True)),
    "tf32 with a bias": lambda: same_bits.dense(
        "float32", 512, bias=True, variant=Variant(tf32=True)
    ),
    "fp8": lambda: same_bits.fp8("tensor", fast_accum=True),
    "fp8 with a bias": lambda: same_bits.fp8("row", bias=True),
    "block_scaled_mm": lambda: same_bits.block_scaled(bias=True),
    "grouped_mm": same_bits.grouped,
    "low_rank_update": same_bits.updated,
    "experts": lambda: same_bits.experts("gate_up"),
    "experts in fp8": lambda: same_bits.experts("down", FP8),
}


def test_every_class_has_a_case():
    classes = {invariance.class_of(make().problem) for make in CASES.values()}
    assert classes == set(invariance.CLASSES)


def some_members(case):
    """One of each family and orientation, and more of a family that needs no compiling."""
    by_family, draw = defaultdict(list), random.Random(0)
    for each in case.space.instances():
        if invariance.is_member(each, case.problem) and case.legal_rows(each):
            by_family[each.family, each.params.get("swap")].append(each)
    counts = ((own, 24 if library.is_library(own[0]) else 1) for own in by_family.values())
    return [each for own, count in counts for each in draw.sample(own, count)]


def is_missing(instance, problem, gpu):
    with suppress(UnavailableError):
        return library.is_library(instance) and not SPACE.plan(instance, problem, gpu).runner(gpu)
    return True


@pytest.mark.gpu
@pytest.mark.parametrize("name", CASES)
def test_the_members_of_a_class_agree(name):
    case, gpu = CASES[name](), card_of(0)
    every = ((x, m) for x in some_members(case) for m in case.legal_rows(x))
    runs = [(x, m) for x, m in every if not is_missing(x, case.at(m), gpu)]
    warming.compile_all({b for x, m in runs for b in warming.binaries_of(x, case.at(m), gpu)})
    widest, most = max(runs, key=lambda run: run[1])
    expected = case.run(most, widest)
    assert expected.isfinite().all() and expected.any()
    assert [(x, m) for x, m in runs if not torch.equal(case.run(m, x), expected[:m])] == []


@pytest.mark.gpu
@pytest.mark.shipped
@pytest.mark.parametrize(
    "name", ["16 bits", "fp8 with a bias", "block_scaled_mm", "grouped_mm", "experts in fp8"]
)
def test_a_row_has_the_same_bits_in_any_batch(name):
    case, rows = CASES[name](), (1, 72, 520, 2048)
    gemmpick.configure(batch_invariant=True)
    warming.compile_all(warming.needed(map(case.at, rows), card_of(0), 0))
    results = [case.run(m, None) for m in rows]
    for result in results:
        same(result, results[-1][: len(result)])
    assert None not in ran()
