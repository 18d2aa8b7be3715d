"""The model that orders untimed configs: its file, its training, and its use by the tuner."""

import json

import numpy as np
import pytest
import torch
import triton
from mlflow import MlflowClient

from gemmpick import dataset
from gemmpick.autotuning.call import KernelCall
from gemmpick.autotuning.identity import configs_by_name
from gemmpick.autotuning.prior import prior_order
from gemmpick.autotuning.untimed import model, training
from gemmpick.autotuning.untimed.features import features_of, log_estimates
from gemmpick.autotuning.untimed.work import NAMES
from tests.autotuning import kernels
from tests.autotuning.products import by_pointers, product_order
from tests.programs import report_of
from tools.triton_libraries import train
from tools.triton_libraries.held_out import HELD_OUT_KERNELS


@pytest.fixture(scope="module")
def timings():
    return dataset.load([train.BUNDLED])


@pytest.fixture(scope="module")
def calls(timings):
    return training.calls_in(timings)


@pytest.fixture
def brief(monkeypatch):
    monkeypatch.setattr(training, "SETTINGS", training.SETTINGS._replace(rounds=20))


def test_the_shipped_model_is_of_the_bundled_timings_and_of_this_code(timings, calls):
    shipped = model.shipped()
    assert shipped.about["dataset"] == timings.digest()
    assert set(NAMES) < calls[0].launches[0].keys()
    assert shipped.inputs == sorted(features_of(calls[0].launches))
    assert training.share_of_best(calls, lambda call: shipped.costs(call.launches), 1) > 0.95


def test_no_kernel_of_the_benchmark_is_among_the_timings(timings):
    assert HELD_OUT_KERNELS.isdisjoint(key.as_dict()["kernel"] for key in timings.problems)


def test_the_file_gives_what_xgboost_does(calls, brief, monkeypatch):
    def keeping(*args, **options):
        boosters.append(boosted(*args, **options))
        return boosters[-1]

    boosters, boosted = [], training.boosted
    monkeypatch.setattr(training, "boosted", keeping)
    loaded = model.ConfigModel.from_json(training.fit(calls[::10]).to_json())
    for call in calls[5::100]:
        features = features_of(call.launches)
        inputs = np.array([features[name] for name in loaded.inputs], np.float32).T
        expected = log_estimates(features) + boosters[0].inplace_predict(inputs)
        np.testing.assert_allclose(loaded.log_times(call.launches), expected, atol=1e-5)


def test_a_held_out_call_is_predicted_without_its_groups_timings(calls, brief):
    def costs(given):
        return training.held_out_costs(given, lambda call: call.key["library"])(own).tolist()

    def reversed_in(library):
        return [x._replace(times=x.times[::-1]) if x.key["library"] == library else x for x in some]

    some = calls[::12]
    own = next(call for call in some if call.key["library"] == "torchao")
    assert costs(reversed_in("torchao")) == costs(some) != costs(reversed_in("fla"))


def test_a_config_that_does_not_run_is_scored_as_the_next_that_does():
    call = training.TimedCall({}, [], [], [], np.array([np.inf, 4.0, 2.0, 1.0]))
    shares = [training.share_of_best([call], lambda _: range(4), tried) for tried in (1, 2, 3, 4)]
    assert shares == pytest.approx([0.25, 0.25, 0.5, 1])


def test_training_writes_a_model_and_logs_its_held_out_scores(timings, brief, tmp_path, capsys):
    dataset.save(timings.where((timings.rows["problem"] % 7 == 0).to_numpy()), tmp_path / "few")
    uri, out = f"sqlite:///{tmp_path}/runs.db", tmp_path / "model.json"
    client = MlflowClient(uri)
    experiment = client.create_experiment("gemmpick", (tmp_path / "files").as_uri())
    train.main([str(tmp_path / "few"), "--out", str(out), "--tracking-uri", uri])
    scores = json.loads(capsys.readouterr().out)["held_out_kernels"]
    [run] = client.search_runs([experiment])
    assert run.data.metrics["held_out_kernels.model.first"] == scores["model"]["first"]
    assert scores["model"]["first"] > scores["listed_order"]["first"]
    assert [each.path for each in client.list_artifacts(run.info.run_id)] == ["model.json"]
    assert model.ConfigModel.from_json(out.read_text()).about["card"] == timings.gpu.name


def test_a_large_product_gets_large_tiles_that_fit_and_a_small_one_smaller_tiles():
    large, small = product_order(4096), product_order(128)
    for rows, columns, depth, warps, stages in large[:4]:
        assert rows * columns >= 64 * 128 and rows * columns / (32 * warps) <= 128
        assert 2 * (rows + columns) * depth * stages <= 227 * 1024
    assert small[0][0] * small[0][1] < large[0][0] * large[0][1]


def test_another_process_gets_the_same_order_from_another_list_with_numpy_alone():
    report = report_of("tests.autotuning.products", PYTHONHASHSEED="7")
    assert list(map(tuple, report["order"])) == product_order(4096)
    assert {"xgboost", "pandas", "mlflow"}.isdisjoint(report["modules"])


def test_configs_that_differ_only_in_unused_stages_do_not_fill_the_shortlist():
    given = [x for stages in range(1, 9) for x in kernels.configs(512, 1024, num_stages=stages)]
    call = KernelCall(
        triton.autotune(given, ["n"])(kernels.add_one),
        (torch.empty(1 << 22), 1 << 22),
        {"grid": kernels.grid},
    )
    order = list(prior_order(call, configs_by_name(given)).values())
    assert {config.kwargs["BLOCK"] for config in order[:3]} == {512, 1024}


def test_a_config_whose_grid_fails_comes_last_and_an_empty_grid_is_ordered():
    given = [triton.Config({"BM": rows, "BN": 64, "BK": 32}) for rows in (0, 64, 128)]
    x = torch.empty(0, 64)
    call = KernelCall(
        triton.autotune(given, [])(by_pointers),
        (x, x, x, 0, 64, 64),
        {"grid": lambda meta: (0 // meta["BM"],)},
    )
    with np.errstate(all="raise"):
        assert list(prior_order(call, configs_by_name(given)).values())[-1] is given[0]
