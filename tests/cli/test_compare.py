import json

import numpy as np
import pytest

from gemmpick import experiments
from gemmpick.core.errors import InputError
from gemmpick.models.comparison import standard_error
from gemmpick.models.split import Split
from gemmpick.selector import Selector
from gemmpick.selector.cards import H100
from gemmpick.selector.file import SelectorFile
from tests.models import simulated

PROBLEMS = simulated.problems(60)
DATASET = simulated.dataset(PROBLEMS)
SMALL, LARGE = simulated.TILES[0], simulated.TILES[3]


def always(instance, stored=(), **about):
    file = SelectorFile.plain(H100, [instance], [0])
    return Selector(file._replace(about=about, measured=dict.fromkeys(stored, 0)))


def test_the_figures_of_a_table_that_can_be_checked_by_hand(cli, tmp_path):
    times = {64: (10, 5), 128: (8, 10), 256: (7, 7)}
    rows = [f"{m},64,64,{SMALL},{a}\n{m},64,64,{LARGE},{b}\n" for m, (a, b) in times.items()]
    (tmp_path / "t.csv").write_text("m,n,k,instance,time_us\n" + "".join(rows))
    for name, instance in ("a", SMALL), ("b", LARGE):
        (tmp_path / name).write_text(always(instance).file.to_json())
    report = json.loads(cli("compare", "a", "b", "t.csv", "--json").stdout)
    for name in "ab":
        assert report[name] == experiments.evaluate(tmp_path / "t.csv", tmp_path / name).as_dict()
    assert (report["changed"], report["difference"]) == (3, pytest.approx(0.1))
    error = np.std([0.5, -0.2, 0], ddof=1) / 3**0.5
    assert report["standard_error"]["difference"] == pytest.approx(error)
    [win], [loss] = report["wins"], report["losses"]
    assert (win["a"]["picked_us"], win["b"]["picked_us"], loss["b"]["efficiency"]) == (10, 5, 0.8)
    text = cli("compare", "a", "b", "t.csv", "--report", "page.html").stdout
    assert (tmp_path / "page.html").read_text().count("data:image/png") == 2
    assert "is one of the inputs" in cli("compare", "a", "b", "t.csv", "--report", "b").stderr
    assert "3 of 3 picks changed" in text and "+0.1000" in text and "B's largest losses" in text


def test_only_problems_that_both_splits_hold_out_are_scored():
    splits = Split(share=0.5), Split(share=0.5, seed=1)
    a, b = (always(SMALL, dataset=DATASET.digest(), split=each._asdict()) for each in splits)
    both = (splits[0].held_out(PROBLEMS) & splits[1].held_out(PROBLEMS)).sum()
    result = experiments.compare(a, b, DATASET)
    assert (result.a.problems, result.b.problems, result.changed) == (both, both, 0)
    assert result.as_dict()["left_out"] == 60 - both


def test_a_grown_dataset_leaves_out_what_either_learnt():
    result = experiments.compare(
        always(SMALL, PROBLEMS[:9]), always(LARGE, PROBLEMS[5:20]), DATASET
    )
    assert result.a.problems == result.b.problems == 40
    split = Split(share=0.5)
    for unlisted in (
        always(SMALL, split=split._asdict(), settings={"compact": True}),
        always(SMALL, split=split._asdict(), other_cards=[DATASET.digest()]),
    ):
        result = experiments.compare(unlisted, always(LARGE), DATASET)
        assert result.b.problems == split.held_out(PROBLEMS).sum()


def test_a_selector_that_learnt_every_problem_is_refused():
    with pytest.raises(InputError, match="new to both"):
        experiments.compare(always(SMALL), always(LARGE, dataset=DATASET.digest()), DATASET)


def test_calls_do_not_count_as_samples():
    values = np.array([0.5, 1, 0.9])
    once = standard_error(values, np.ones(3, int))
    assert standard_error(values, np.full(3, 1000)) == pytest.approx(once)
    assert standard_error(values[:1], np.array([1000])) is None


def test_reading_a_run_makes_no_store(tmp_path, monkeypatch):
    pytest.importorskip("mlflow")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    for run, message in ("runs:/abc", "no such file"), ("runs:/", "written as runs:/ID"):
        with pytest.raises(InputError, match=message):
            experiments.compare(run, always(SMALL), DATASET)
    assert not list(tmp_path.iterdir())
