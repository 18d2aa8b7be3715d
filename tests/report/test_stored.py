from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("xgboost")

from gemmpick import selector
from gemmpick.dataset import BUNDLED, load
from gemmpick.models.evaluation import evaluate
from gemmpick.report import page, stored
from gemmpick.selector.installed import SHIPPED_FOLDER


@pytest.fixture(scope="module")
def found():
    dataset, file = load([BUNDLED]), selector.load(Path(SHIPPED_FOLDER, "h100.json")).file
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(stored.Regressor, "fit")  # the file has the model
        return stored.of_evaluation(dataset, file, evaluate(dataset, file), {})


def test_speedups_over_torch_count_only_like_work(found):
    plain = [each for each in found.results if not each.problem.variant.preshuffled]
    assert len(found.results) - len(plain) == found.summary["preshuffled"] > 0
    compared = [each for each in found.results if each.vendor_us]
    assert compared == [each for each in plain if each.vendor_us]
    logs, calls = np.log([each.speedup for each in compared]), [each.calls for each in compared]
    geomean = np.exp(np.average(logs, weights=calls))
    assert found.summary["speedup"]["geomean"] == pytest.approx(geomean)
    assert page._totals(found.results).problems == len(compared)


def test_the_page_shows_the_selectors_own_model(found):
    measured, predicted = found.predictions
    assert np.median(np.abs(predicted / measured - 1)) < 0.15
    assert "model's trees" in found.importance.measure
    assert {"nearest_neighbour", "xgboost"} <= found.methods.keys()
