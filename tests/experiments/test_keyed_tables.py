"""Tables of another operation, from `key_*` columns to picks, the page and the MLflow model."""

import json
import random
import runpy
import subprocess

import pandas as pd
import pytest

from gemmpick import dataset, experiments, selector
from gemmpick.core.errors import InputError
from gemmpick.core.instance import VENDOR
from gemmpick.selector.export import c_header, python_module
from gemmpick.selector.file import SelectorFile
from gemmpick.selector.installed import INSTALLED

BLOCKS = (64, 256, 1024, 4096)


def time_us(rows, cols, block):
    return 2 + rows / 132 * -(-cols // block) * (0.3 + block / 1000)


def table(count=120):
    draw = random.Random(0)
    keys = {(int(2 ** draw.uniform(6, 16)), int(2 ** draw.uniform(4, 13))) for _ in range(count)}
    return pd.DataFrame(
        [(r, c, "float16", f"b{b}", b, time_us(r, c, b)) for r, c in sorted(keys) for b in BLOCKS],
        columns=["key_rows", "key_Cols", "key_dtype", "instance", "param_BLOCK", "time_us"],
    )


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keyed")
    uri = f"sqlite:///{folder}/runs.db"
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        return experiments.train(table(), out=folder / "own.json", tracking_uri=uri, gpu="H100")


def test_unseen_keys_get_better_picks_than_the_best_single_instance(trained):
    scores = trained.evaluation
    assert scores.scored_on == "held_out"
    assert scores.efficiency.mean > 0.97 > 0.9 > scores.baselines["best_single"].efficiency.mean


def test_picks_ranks_and_times_go_by_the_keys_names_in_their_case(trained):
    own = selector.load(trained.path)
    assert own.pick_for(rows=9000, Cols=1000).params == {"BLOCK": 1024}
    ranked = own.rank_for(rows=9000, Cols=50, dtype="float16", top=9)
    assert [each.name for each in ranked] == ["b64", "b256", "b1024", "b4096"]
    predicted = own.predict_for(rows=9000, Cols=1000, instance="b256")
    assert predicted == pytest.approx(time_us(9000, 1000, 256), rel=0.15)


def test_wrong_keys_and_uses_are_refused_by_name(trained):
    own = trained.selector
    with pytest.raises(InputError, match="keys Cols, dtype, rows, not cols, dtype, rows"):
        own.pick_for(rows=1, cols=1)
    with pytest.raises(LookupError, match="dtype=float32"):
        own.pick_for(rows=1, Cols=1, dtype="float32")
    with pytest.raises(TypeError, match="rows must be a number or text"):
        own.pick_for(rows=[1], Cols=1)
    with pytest.raises(InputError, match="pick_for"):
        own.pick(1, 2, 3)
    with pytest.raises(InputError, match="needs a --name"):
        experiments.register(own)
    with pytest.raises(InputError, match="for dense GEMM"):
        experiments.evaluate(table(12))


def test_a_gemm_selector_answers_by_name_too():
    own = INSTALLED.selector_for("H100")
    assert own.pick_for(m=16, n=4096, k=4096) == own.pick(16, 4096, 4096)
    assert own.predict_for(m=16, n=4096, k=4096) == own.predict(16, 4096, 4096)


def test_evaluate_agrees_with_train_and_writes_the_page(trained, tmp_path):
    again = experiments.evaluate(table(), trained.path, report=tmp_path / "page.html")
    assert again.efficiency == trained.evaluation.efficiency
    page = (tmp_path / "page.html").read_text()
    assert "Where it loses" in page and "Roofline</h2>" not in page


def test_the_mlflow_model_picks_for_rows_of_keys(trained):
    import mlflow

    [model] = trained.path.parent.rglob("MLmodel")
    predict = mlflow.pyfunc.load_model(str(model.parent)).predict
    asked = pd.DataFrame({"rows": [9000], "Cols": [1000]})
    assert predict(asked)["instance"][0] == "b1024"
    assert predict(asked.add_prefix("key_").assign(time_us=1)).equals(predict(asked))
    for unknown in (asked.add_prefix("size_"), asked.rename(columns={"rows": "key_row"})):
        with pytest.raises(mlflow.MlflowException, match="rows"):
            predict(unknown)


def test_a_selector_whose_model_reads_other_keys_is_refused(trained):
    data = json.loads(trained.path.read_text()) | {"keys": ["a", "b", "c"]}
    with pytest.raises(InputError, match="not among its keys"):
        SelectorFile.from_json(json.dumps(data))


def test_a_selector_of_keys_is_not_written_with_nothing_to_show_its_kinds(trained):
    file = trained.selector.file._replace(measured={})
    assert SelectorFile.from_json(file.to_json()).default_words() == {"dtype": "float16"}
    with pytest.raises(ValueError, match="needs a winner"):
        SelectorFile.plain(file.gpu, [VENDOR], [0])._replace(keys=file.keys).to_json()


def test_a_table_survives_a_spreadsheet_and_the_dataset_file(tmp_path):
    table(12).to_csv(plain := tmp_path / "plain.csv", index=False)
    saved = table(12).to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n")
    (tmp_path / "saved.csv").write_text("My timings\n\n" + saved, encoding="utf-8-sig")
    dataset.save(dataset.load([tmp_path / "saved.csv"]), tmp_path / "own.parquet")
    assert dataset.load([tmp_path / "own.parquet"]).digest() == dataset.load([plain]).digest()


def test_tables_of_different_operations_are_not_joined(tmp_path):
    table(3).to_csv(tmp_path / "keyed.csv", index=False)
    (tmp_path / "gemm.csv").write_text("m,n,k,instance,time_us\n1,2,3,a,4\n")
    with pytest.raises(InputError, match="m, n, k cannot be joined"):
        dataset.load([tmp_path / "keyed.csv", tmp_path / "gemm.csv"])


def test_a_table_of_winners_copies_the_nearest_one_in_the_exports_too(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    winners = table().sort_values("time_us").drop_duplicates(["key_rows", "key_Cols"])
    result = experiments.train(winners, gpu="H100")
    assert result.evaluation.hit_rate["selector"] > 0.6
    assert result.selector.pick_for(rows=9000, Cols=20).name == "b64"
    assert_exports_agree(result.selector, tmp_path, ["float16"])


DRIVER = r"""
#include "selector.h"
#include <stdio.h>
int main(void) {
    char dtype[32];
    gemmpick_value key[] = {{"rows", 0, NULL}, {"Cols", 0, NULL}, {"dtype", 0, dtype}};
    while (scanf("%lf %lf %31s", &key[0].number, &key[1].number, dtype) == 3) {
        const gemmpick_instance *best = gemmpick_pick_for(key, 3);
        puts(best ? best->name : "none");
    }
    return gemmpick_pick_for(key, 1) != NULL;
}
"""


def assert_exports_agree(own, folder, dtypes):
    draw = random.Random(1)
    sizes = [(int(2 ** draw.uniform(0, 18)), int(2 ** draw.uniform(0, 14))) for _ in range(60)]
    sizes += [(0, 0), *table()[["key_rows", "key_Cols"]][:20].itertuples(index=False)]
    keys = [{"rows": r, "Cols": c, "dtype": draw.choice(dtypes)} for r, c in sizes]
    expected = [own.pick_for(**key).name for key in keys]
    assert len(set(expected)) > 2

    (folder / "picks.py").write_text(python_module(own.file, own.file.gpu))
    pick_for = runpy.run_path(str(folder / "picks.py"))["pick_for"]
    assert [pick_for(**key).name for key in keys] == expected
    with pytest.raises(LookupError):
        pick_for(rows=1, Cols=1, dtype="int8")

    (folder / "selector.h").write_text(c_header(own.file, own.file.gpu))
    (folder / "main.c").write_text(DRIVER)
    asked = "".join("{rows} {Cols} {dtype}\n".format(**key) for key in keys) + "1 1 int8\n"
    for compiler in (("gcc", "-std=c99"), ("g++", "-std=c++11")):
        build = [*compiler, "-Wall", "-Wextra", "-Werror", "main.c"]
        subprocess.run(build, cwd=folder, check=True)
        answers = subprocess.check_output(["./a.out"], cwd=folder, input=asked, text=True)
        assert answers.split() == [*expected, "none"]


def test_a_category_changes_the_pick_in_the_exports_too(tmp_path):
    from gemmpick.experiments.api.inputs import dataset_of
    from gemmpick.models.fitting import fit
    from gemmpick.models.settings import TrainingSettings
    from gemmpick.models.timings import Timings
    from gemmpick.selector.cards import H100

    other = table(60).assign(key_dtype='a"b')
    other["time_us"] *= (other["param_BLOCK"] == 1024) * 50 + 1
    timings = Timings.of(dataset_of([table(60), other], None, None))
    own = selector.Selector(fit(timings, timings, H100, TrainingSettings(rounds=60)).file)
    assert own.pick_for(rows=9000, Cols=1000, dtype="float16").name == "b1024"
    assert own.pick_for(rows=9000, Cols=1000, dtype='a"b').name != "b1024"
    assert_exports_agree(own, tmp_path, ["float16", 'a"b'])


@pytest.mark.parametrize("nearest", [False, True])
def test_bounds_on_keys_hold_in_picks_and_in_the_exports(trained, tmp_path, nearest):
    bounds = {"b1024": (("rows", 0, 5000),), "b64": (("rows*rows/Cols", 3000, 2**62),)}
    file = trained.selector.file
    instances = [
        each._replace(legality=each.legality._replace(bounds=bounds.get(each.name, ())))
        for each in file.instances
    ]
    text = file._replace(instances=tuple(instances), nearest=nearest).to_json()
    own = selector.Selector(SelectorFile.from_json(text))
    assert {x.name for x in own.rank_for(rows=9000, Cols=1000, top=9)} == {"b64", "b256", "b4096"}
    assert {x.name for x in own.rank_for(rows=90, Cols=10, top=9)} == {"b256", "b1024", "b4096"}
    assert_exports_agree(own, tmp_path, ["float16"])
    for unknown in ("m", "rows/dtype"):
        with pytest.raises(InputError, match="bound on the unknown quantity"):
            SelectorFile.from_json(text.replace("rows*rows/Cols", unknown))


def test_the_command_line_exports_it_and_says_what_it_cannot_do(trained, cli, tmp_path):
    given = "--selector", trained.path
    assert cli("export", "--to", "python", "--out", "picks.py", *given).returncode == 0
    assert (
        runpy.run_path(str(tmp_path / "picks.py"))["pick_for"](rows=9000, Cols=1000)[0] == "b1024"
    )
    assert "NAME=VALUE" in cli("pick", 1, 2, 3, *given).stderr


def test_a_table_of_keys_trains_a_compact_selector(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = experiments.train(table(), compact=True, gpu="H100", tracking_uri="sqlite:///runs.db")
    assert not result.selector.file.models and result.evaluation.efficiency.mean > 0.95
