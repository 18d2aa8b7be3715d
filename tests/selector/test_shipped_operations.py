"""The shipped selectors of the operations other than dense GEMM, their datasets and kernels."""

from importlib import import_module
from pathlib import Path

import pytest

from benchmarks import moe_suite
from gemmpick import dataset, selector
from gemmpick.experiments.api.inputs import counts_of
from gemmpick.kernels import DENSE, OPERATIONS, operation_named
from gemmpick.selector import cards, installed
from tests.conftest import ROOT
from tests.operations import OF_TRAINING

pytestmark = pytest.mark.parametrize(
    "operation", [operation_named(x) for x in OPERATIONS if x != DENSE], ids=lambda x: x.name
)


def shipped(operation):
    """Each selector's file, with its dataset."""
    paths = sorted(Path(installed.SHIPPED_FOLDER, operation.name).glob("*.json"))
    assert paths
    folder = dataset.BUNDLED.parent / operation.name
    return [(selector.load(x).file, dataset.load([folder / f"{x.stem}.parquet"])) for x in paths]


def suite(operation):
    if operation.name == "block_scaled_mm":
        return counts_of(ROOT / "benchmarks/llm_block.csv", operation=operation.name)
    return list(moe_suite.problems(operation.name, "bfloat16", 0))


def suite_shapes(operation, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    if operation.name in OF_TRAINING:
        keys = import_module("moe_training_suite").problems()
        return {operation.shape(each) for each in keys if each.operation == operation.name}
    if operation.vendor_name == "torch":
        return set(map(operation.shape, suite(operation)))
    return import_module("vllm_suite").shapes(operation.name)


def test_it_came_from_its_bundled_dataset_and_todays_kernels(operation):
    space = {each.name: each.legality for each in operation.space.instances()}
    for file, timings in shipped(operation):
        assert (file.about["dataset"], file.gpu) == (timings.digest(), timings.gpu)
        assert file.about["family_digests"].items() <= operation.space.digests().items()
        assert set(timings.rows["outcome"]) == {"ok"}
        for instance in file.instances:
            own = space[instance.name]
            assert instance.legality._replace(kinds=own.kinds) == own


@pytest.mark.filterwarnings("ignore:no out_dtype given")
def test_no_shape_of_its_suite_is_in_a_dataset(operation, monkeypatch):
    shapes = suite_shapes(operation, monkeypatch)
    assert len(shapes) >= 8
    for _, timings in shipped(operation):
        assert shapes.isdisjoint(map(operation.shape, timings.problems))


@pytest.mark.filterwarnings("error")
def test_hopper_gets_legal_picks_of_every_kind_and_other_cards_get_none(operation):
    of_operation = installed.of_operation(operation.name)
    assert of_operation.serving(cards.named("A100")) is None
    keys = operation.sample(200, 7, operation.dtypes)
    for card in map(cards.named, ("H100", "H200")):
        ranking = of_operation.serving(card).ranking
        picks = {key: ranking(key, card)[0] for key in keys}
        assert all(each.legality.admits(key) for key, each in picks.items())
        served = {key.kind for key, each in picks.items() if each.name != "torch"}
        assert served == {key.kind for key in keys}
