import json

import pytest

pytest.importorskip("xgboost")

from gemmpick.core.errors import InputError
from gemmpick.models import search, training
from gemmpick.models.settings import TrainingSettings
from gemmpick.models.split import Split
from gemmpick.models.training import train
from gemmpick.selector.cards import H100
from tests.models import simulated

QUICK = TrainingSettings(rounds=10, synthetic_problems=500)


def test_the_search_never_sees_a_held_out_time():
    problems = simulated.problems(80)
    marks = zip(problems, Split().held_out(problems), strict=True)
    held_out = {problem for problem, mark in marks if mark}

    def inverted(problem, instance):
        row = simulated.measured(problem, instance)
        return row._replace(time_us=1e4 / row.time_us) if problem in held_out else row

    plain, other = (
        train(simulated.dataset(problems, measure), H100, Split(), QUICK, 4)
        for measure in (simulated.measured, inverted)
    )
    assert plain.report["efficiency"] != other.report["efficiency"]
    assert plain.trials == other.trials
    assert plain.trials[0].settings == QUICK
    assert len({trial.settings for trial in plain.trials}) == 4
    best = max(plain.trials, key=lambda trial: trial.validation["efficiency"]["mean"])
    assert plain.file.about["settings"] == best.settings._asdict()


def test_trials_learn_the_samplers_shapes_but_no_validation_shape(monkeypatch):
    fits, fit = [], search.fit

    def watched(learnt, whole, gpu, settings, sampled, *rest):
        fits.append((set(learnt.problems), set(sampled)))
        return fit(learnt, whole, gpu, settings, sampled, *rest)

    problems = simulated.problems(80)
    monkeypatch.setattr(training, "typical_problems", lambda known, *_: known.problems)
    for module in (search, training):
        monkeypatch.setattr(module, "fit", watched)
    train(simulated.dataset(problems), H100, Split(), QUICK._replace(compact=True), 1)
    (in_trial, sampled_in_trial), (in_final, sampled_in_final) = fits
    assert sampled_in_trial == in_trial < in_final == sampled_in_final


def test_too_few_shapes_to_search():
    with pytest.raises(InputError, match="--search needs at least 10"):
        train(simulated.dataset(simulated.problems(6)), H100, Split(share=0), QUICK, 2)


def test_trials_are_nested_runs(cli, tmp_path):
    mlflow = pytest.importorskip("mlflow")
    (tmp_path / "timings.csv").write_text("\n".join(simulated.table(simulated.problems(25))))
    uri = f"sqlite:///{tmp_path}/runs.db"
    done = cli("train", "timings.csv", "--search", 2, "--tracking-uri", uri, "--json")
    report = json.loads(done.stdout)
    assert [trial["chosen"] for trial in report["search"]].count(True) == 1

    client = mlflow.MlflowClient(uri)
    experiment = client.get_run(report["run_id"]).info.experiment_id
    nested = client.search_runs([experiment], f"tags.`mlflow.parentRunId` = '{report['run_id']}'")
    assert sorted(run.data.metrics["validation.efficiency.mean"] for run in nested) == sorted(
        trial["validation"]["efficiency"]["mean"] for trial in report["search"]
    )
    assert all(run.info.status == "FINISHED" for run in nested)
