"""The first dataset and selector, of format version 1. Every release must open them whole.

Never write them again. The dataset is a part of the bundled one, with made-up counts and four
made-up failures. The journal holds its first six problems, and the selector was trained on it.
"""

import json
import runpy

import pytest

from gemmpick import dataset, selector
from tests.released.stored import HERE, assert_nothing_lost, json_lines, kept

DATASET, SELECTOR = HERE / "dataset.parquet", HERE / "selector.json"
PICKS = json_lines(HERE / "picks.jsonl")


def test_the_dataset_is_read_as_it_was():
    read = dataset.load([DATASET])
    assert (len(read.problems), len(read.instances), len(read.rows)) == (39, 28, 376)
    assert set(read.rows["outcome"]) == {"ok", "wrong", "infeasible", "crashed", "timed_out"}
    # Selectors know their training data by this.
    assert read.digest() == "53d381764d7b1b67c798a32340e91308a5b1182a0ee0ce5b0aacc5d83e3cd897"


def test_the_dataset_loses_nothing_when_saved_again(tmp_path):
    dataset.save(dataset.load([DATASET]), tmp_path / "again.parquet")
    assert_nothing_lost(DATASET, tmp_path / "again.parquet")


def test_an_unfinished_run_is_read():
    unfinished = dataset.load([HERE / "unfinished.parquet"])
    assert list(unfinished.sweeps()) == list(dataset.load([DATASET]).sweeps())[:6]


def test_the_selector_keeps_its_card_instances_and_origin():
    written, file = json.loads(SELECTOR.read_text()), selector.load(SELECTOR).file
    instances = [instance.to_json() for instance in file.instances]
    read = {"gpu": file.gpu._asdict(), "instances": instances, "about": file.about}
    expected = {key: written[key] for key in read}
    assert kept(expected, json.loads(json.dumps(read))) == expected


@pytest.mark.filterwarnings("ignore:.*does not cover")
def test_the_selector_ranks_as_it_did():
    loaded = selector.load(SELECTOR)
    assert len(PICKS) == 175
    for sizes, options, names in PICKS:
        assert [each.name for each in loaded.rank(*sizes, **options)] == names, (sizes, options)
        assert loaded.pick(*sizes, **options).name == names[0]


def test_its_export_picks_as_it_did(cli, tmp_path):
    assert cli("export", "--to", "python", "--selector", SELECTOR, "--out", "p.py").returncode == 0
    pick = runpy.run_path(str(tmp_path / "p.py"))["pick"]
    for sizes, options, names in PICKS:
        assert pick(*sizes, **options) == names[0], (sizes, options)


def test_the_two_give_the_same_evaluation(cli):
    pytest.importorskip("xgboost")
    pytest.importorskip("mlflow")
    figures = json.loads(cli("evaluate", DATASET, "--selector", SELECTOR, "--json").stdout)
    expected = {
        "problems": 5,
        "scored_on": "held_out",
        "efficiency": {"mean": pytest.approx(0.996324), "p10": 1, "min": pytest.approx(0.908108)},
        "speedup": {"geomean": 1, "tuned_geomean": pytest.approx(1.003863)},
    }
    assert kept(expected, figures) == expected
