"""The shipped selector, the bundled dataset and the kernels must belong together."""

from pathlib import Path

import pytest

from gemmpick import dataset, kernels, selector
from gemmpick.problem import LAYOUTS
from gemmpick.selector.installed import SHIPPED_FOLDER
from gemmpick.workloads import read_workload

SHIPPED = sorted(Path(SHIPPED_FOLDER).glob("*.json"))


@pytest.fixture(scope="module")
def bundled():
    return dataset.load([dataset.BUNDLED])


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.name)
def test_it_was_measured_on_todays_kernels(path):
    file, space = selector.load(path).file, {each.name: each for each in kernels.space()}
    measured = file.about["family_digests"]
    assert measured.items() <= kernels.family_digests().items()
    for instance in file.instances:
        assert instance.family in measured
        assert instance == space[instance.name]
        own = space[instance.name].legality
        assert instance.legality._replace(kinds=own.kinds) == own


def test_the_h100_selector_came_from_the_bundled_dataset(bundled):
    about = selector.load(Path(SHIPPED_FOLDER, "h100.json")).file.about
    assert about["dataset"] == bundled.digest()


def test_the_dataset_covers_both_16_bit_types_in_every_layout(bundled):
    halves = [each for each in bundled.problems if each.dtype in ("float16", "bfloat16")]
    assert len(halves) >= 1200
    assert len({(each.layout, each.dtype) for each in halves}) == 2 * len(LAYOUTS)


def test_no_shape_of_a_suite_is_in_the_dataset(bundled, shared):
    files = [*shared.glob("seeds/00[0134]*"), *shared.glob("workloads/*.csv")]
    suites = read_workload([*files, shared / "formats/shapes/tritonbench_models.csv"]).counts
    assert len(suites) > 2000
    assert not {each[:3] for each in suites} & {each[:3] for each in bundled.problems}
