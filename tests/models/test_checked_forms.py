from itertools import product

import pytest

from gemmpick.core.dtypes import FP8
from gemmpick.core.instance import LARGE_FAMILY, VENDOR
from gemmpick.core.problem import Problem, Variant
from gemmpick.dataset import Dataset, Measurement, Outcome, Sweep
from gemmpick.dataset.baselines import noting_baseline
from gemmpick.kernels import OPERATIONS, operation_named
from gemmpick.models.settings import TrainingSettings
from gemmpick.models.split import Split
from gemmpick.models.timings import Timings
from gemmpick.models.training import train
from gemmpick.models.transfer import on_columns
from gemmpick.selector.cards import H100
from gemmpick.selector.picking import Selector
from tests.models import simulated

FAMILY = [simulated.tiled(16 + at, 64) for at in range(LARGE_FAMILY + 1)]
KERNEL = FAMILY[0]
OK, REFUSED = Outcome.OK, Outcome.INFEASIBLE


def fp8(out_dtype, fast_accum=False):
    return Problem(64, 64, 64, dtype=FP8, variant=Variant("tensor", out_dtype, fast_accum))


FORMS = {
    "rc": Problem(64, 64, 64),
    "rc bias": Problem(64, 64, 64, bias=True),
    "rr": Problem(64, 64, 64, layout="rr"),
    "rr bias": Problem(64, 64, 64, layout="rr", bias=True),
    "to bf16": fp8("bfloat16"),
    "to fp16": fp8("float16"),
    "to fp32": fp8("float32"),
    "to bf16 fast": fp8("bfloat16", True),
    "to fp16 fast": fp8("float16", True),
}


def dataset(outcomes, others=FAMILY[1:]):
    """KERNEL has these outcomes, and the others ran in the plainest form."""
    sweeps = [Sweep(FORMS["rc"], tuple(Measurement(x.name, OK, 2.0) for x in (VENDOR, *others)))]
    for form, outcome in outcomes.items():
        sweeps.append(Sweep(FORMS[form], (Measurement(KERNEL.name, outcome, 1.0),)))
    return Dataset.from_sweeps(simulated.SETUP, [VENDOR, *FAMILY], sweeps)


def admitted(timings, instance=KERNEL):
    legality = timings.instances[timings.instances.index(instance)].legality
    return {name for name, problem in FORMS.items() if legality.admits(problem)}


@pytest.mark.parametrize(
    ("outcomes", "expected"),
    [
        ({"rc": OK}, {"rc"}),
        ({"rc bias": OK}, set()),
        ({"rc": OK, "rc bias": OK}, {"rc", "rc bias"}),
        ({"rc": OK, "rc bias": OK, "rr": OK}, {"rc", "rr"}),
        ({"rc": OK, "rc bias": REFUSED, "rr": REFUSED}, {"rc", "rc bias"}),
        ({"rc": OK, "rc bias": Outcome.CRASHED}, {"rc"}),
        ({"to bf16": OK}, set()),
        ({"to bf16": OK, "to fp16": OK, "to bf16 fast": OK}, {"to bf16", "to fp16"}),
        (
            dict.fromkeys(["to bf16", "to fp16", "to bf16 fast", "to fp16 fast"], OK),
            {"to bf16", "to fp16", "to bf16 fast", "to fp16 fast"},
        ),
    ],
)
def test_a_sampled_kernel_is_legal_only_in_settled_forms(outcomes, expected):
    assert admitted(Timings.of(dataset(outcomes))) == expected


def test_a_small_family_is_legal_in_every_form_of_its_kinds():
    assert admitted(Timings.of(dataset({"rc": OK}, FAMILY[1:9]))) == {"rc", "rc bias"}


def one_of_the_library(problem, has_baseline):
    kernel = KERNEL._replace(family="cublaslt")
    sweep = Sweep(problem, tuple(Measurement(x.name, OK, 2.0) for x in (VENDOR, kernel)))
    sweep = noting_baseline(sweep, kernel if has_baseline else None)
    data = Dataset.from_sweeps(simulated.SETUP, [VENDOR, kernel], [sweep])
    return admitted(Timings.of(data), kernel)


def test_a_collection_with_few_of_a_large_family_has_them_only_in_settled_forms():
    assert one_of_the_library(FORMS["rc"], has_baseline=True) == {"rc"}
    # Of such a problem no baseline is ever recorded.
    assert not one_of_the_library(Problem(64, 64, 64, batch=2, bias=True), has_baseline=False)


def test_a_dataset_from_before_sampling_keeps_its_kernels_in_every_form():
    assert one_of_the_library(FORMS["rc"], has_baseline=False) == {"rc", "rc bias"}


@pytest.mark.parametrize("name", OPERATIONS)
def test_an_operation_names_the_families_that_its_collector_samples(name):
    operation = operation_named(name)
    sampled = filter(operation.space.is_sampled, operation.space.instances())
    assert {each.family for each in sampled} == set(operation.sampled_families)


def test_another_datasets_checks_count_even_for_a_kernel_with_no_row_here():
    other = Timings.of(dataset({"rc": OK}))
    own = Timings.of(dataset({"rc bias": OK}, others=()), other.checked)
    assert admitted(own) == {"rc", "rc bias"}
    unseen = simulated.tiled(8, 8)
    moved = on_columns(own, [VENDOR, unseen, *FAMILY])
    assert admitted(moved) == {"rc", "rc bias"}
    assert (admitted(moved, FAMILY[1]), admitted(moved, unseen)) == ({"rc"}, set())


def test_a_wrong_result_outweighs_another_datasets_checks():
    other = Timings.of(dataset({"rc": OK}))
    with pytest.warns(UserWarning, match="wrong result"):
        own = Timings.of(dataset({"rr": Outcome.WRONG}), other.checked)
    assert admitted(own) == admitted(on_columns(own, [VENDOR, *FAMILY])) == set()


def test_a_selector_never_picks_an_unchecked_form():
    data = dataset({"rc": OK, "rc bias": OK})
    selector = Selector(train(data, H100, Split(share=0), TrainingSettings(rounds=5)).file)
    for m, layout in product((16, 64, 4096), ("rc", "rr")):
        ranked = selector.ranking(Problem(m, 64, 64, layout=layout, bias=True))
        assert set(ranked) == ({VENDOR, KERNEL} if layout == "rc" else {VENDOR})
