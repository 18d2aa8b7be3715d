"""The shipped selectors, the bundled datasets and the kernels must belong together."""

from pathlib import Path

import pytest

from benchmarks import suites
from gemmpick import dataset, selector
from gemmpick.core.problem import LAYOUTS
from gemmpick.kernels.common.tiles import intersect
from gemmpick.kernels.dense import families
from gemmpick.kernels.dense.sampling import sample
from gemmpick.kernels.dense.space import SPACE
from gemmpick.selector import cards
from gemmpick.selector.installed import SHIPPED_FOLDER, Installed
from gemmpick.workloads import read_workload

SHIPPED = sorted(Path(SHIPPED_FOLDER).glob("*.json"))
PARTS = "64sm", "88sm", "104sm", "120sm"
AUDITS = "h200_audit", "78sm_audit", "114sm_audit"


@pytest.fixture(scope="module")
def bundled():
    return {path.stem: dataset.load([path]) for path in dataset.BUNDLED.parent.glob("*.parquet")}


def shipped(card):
    return selector.load(Path(SHIPPED_FOLDER, f"{card}.json"))


def tightest(bounds):
    return set(intersect(*({name: (least, most)} for name, least, most in bounds)))


def shapes(problems):
    return {each[:3] for each in problems}


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.name)
def test_it_was_measured_on_todays_kernels(path):
    file, space = selector.load(path).file, {each.name: each for each in families.space()}
    measured = file.about["family_digests"]
    assert measured.items() <= SPACE.digests().items()
    for instance in file.instances:
        assert instance.family in measured
        assert instance == space[instance.name]
        legality = instance.legality
        if SPACE.is_sampled(instance):  # narrowed to its checked forms, within where it is right
            own = SPACE.instance_named(instance.name).legality
            assert set(legality.kinds) <= set(own.kinds), instance
            assert tightest(legality.bounds + own.bounds) == tightest(legality.bounds), instance
            legality = legality._replace(bounds=own.bounds)
        else:
            own = space[instance.name].legality
        assert legality._replace(kinds=own.kinds) == own


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.name)
def test_it_came_from_its_bundled_dataset(path, bundled):
    file = selector.load(path).file
    assert file.about["dataset"] == bundled[path.stem].digest()
    others = {"h100", "h200", *(PARTS if path.stem in PARTS else ())} - {path.stem}
    assert sorted(file.about["other_cards"]) == sorted(bundled[x].digest() for x in others)
    assert file.gpu == bundled[path.stem].gpu
    assert path.stat().st_size <= 3_000_000


def test_the_datasets_were_measured_on_todays_kernels(bundled):
    assert set(bundled) == {"h100", "h200", *PARTS, *AUDITS}
    for each in bundled.values():
        assert each.family_digests().items() <= SPACE.digests().items()


def test_the_dataset_covers_both_16_bit_types_in_every_layout(bundled):
    halves = [each for each in bundled["h100"].problems if each.dtype in ("float16", "bfloat16")]
    assert len(halves) >= 1200 and len(bundled["h100"].problems) >= 16_000
    assert len({(each.layout, each.dtype) for each in halves}) == 2 * len(LAYOUTS)


@pytest.mark.parametrize("audit", AUDITS)
def test_no_audit_shape_was_trained_on(bundled, audit):
    for name in ("h100", "h200", *PARTS):
        assert not shapes(bundled[audit].problems) & shapes(bundled[name].problems)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "float8_e4m3fn"])
def test_an_h100_pcie_borrows_the_selector_for_fewer_sms_in_every_dtype(dtype):
    card = cards.named("H100 PCIe")
    with pytest.warns(UserWarning, match="114 SMs .* borrows .* with 120") as caught:
        lent = Installed(SHIPPED_FOLDER).selector_for(card)
    assert len(caught) == 1
    picks = {lent.ranking(each, card, 1)[0] for each in sample(100, 7, [dtype])}
    assert len(picks) > 10


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "float8_e4m3fn"])
def test_the_h200_has_its_own_picks_for_every_dtype(dtype):
    problems = sample(300, 7, [dtype])
    selectors = map(shipped, ("h100", "h200"))
    h100, h200 = ([one.ranking(each)[0].name for each in problems] for one in selectors)
    assert h100 != h200


@pytest.mark.filterwarnings("error")
def test_an_h200_is_served_with_no_warning():
    own = shipped("h200")
    for m in (1, 24, 300, 5000):
        assert selector.rank(m, 50257, 768, gpu="H200") == own.rank(m, 50257, 768)


def test_no_shape_of_a_suite_is_in_a_dataset(bundled, shared):
    files = [*shared.glob("seeds/00[0134]*"), *shared.glob("workloads/*.csv")]
    listed = read_workload([*files, shared / "formats/shapes/tritonbench_models.csv"]).counts
    assert len(listed) > 2000
    for each in bundled.values():
        assert not shapes(listed) & shapes(each.problems)


@pytest.mark.parametrize("name", suites.SUITES)
def test_no_shape_of_a_published_suite_is_in_a_dataset(bundled, name):
    rows = map(suites.workload_row, suites.results(name))
    timed = {(row["m"], row["n"], row["k"]) for row in rows}
    assert timed
    for each in bundled.values():
        assert not timed & shapes(each.problems)
