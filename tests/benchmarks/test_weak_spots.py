from argparse import Namespace
from importlib import import_module

import pytest

pytest.importorskip("xgboost")

from gemmpick.collect import shapes
from gemmpick.dataset import save
from gemmpick.models.split import Split
from gemmpick.problem import InputError
from gemmpick.workloads import read_workload
from gemmpick.workloads.spreadsheet import write_csv
from tests.models import simulated

PROBLEMS = simulated.problems(60)
HELD_OUT = {p for p, mark in zip(PROBLEMS, Split().held_out(PROBLEMS), strict=True) if mark}
SLOW, CLOSE = simulated.tiled(32, 32), simulated.tiled(32, 64)


def measured(problem, instance):
    row = simulated.measured(problem, instance)
    if instance not in (SLOW, CLOSE):
        return row
    legal = (each for each in simulated.INSTANCES if each.legality.admits(problem))
    best = min(simulated.time_us(problem, each) for each in legal)
    return row._replace(time_us=best * (2 if instance == SLOW else 1.01))


@pytest.fixture
def script(monkeypatch, pytestconfig):
    monkeypatch.syspath_prepend(pytestconfig.rootpath / "benchmarks")
    return import_module("weak_spots")


@pytest.fixture
def propose(script, tmp_path, capsys):
    def run(measure=measured, problems=PROBLEMS, exclude=()):
        path, out = tmp_path / "timed.parquet", tmp_path / "next.csv"
        save(simulated.dataset(problems, measure, (*simulated.INSTANCES, SLOW, CLOSE)), path)
        script.propose(Namespace(datasets=[path], out=out, count=30, seed=0, exclude=exclude))
        return list(read_workload([out]).counts), capsys.readouterr().out

    return run


def test_proposals_are_new_training_shapes_and_no_held_out_time_steers_them(propose, tmp_path):
    chosen, words = propose()
    assert len({problem[:3] for problem in chosen} - {problem[:3] for problem in PROBLEMS}) == 30
    assert not Split().held_out(chosen).any()
    assert {(each.layout, each.dtype) for each in chosen} == {each[4:6] for each in PROBLEMS}
    assert max(max(problem[:3]) for problem in chosen) > shapes.MAX_SIDE
    rows = {line.split()[0]: line.split()[2:] for line in words.splitlines()}
    assert rows[SLOW.name] == ["0", "0.500"]
    assert rows[CLOSE.name] == [str(len(PROBLEMS) - len(HELD_OUT)), "0.990"]
    assert simulated.ALIGNED_ONLY.name not in rows

    def inverted(problem, instance):
        row = measured(problem, instance)
        return row._replace(time_us=1e4 / row.time_us) if problem in HELD_OUT else row

    assert propose(inverted) == (chosen, words)

    suite = (tmp_path / "next.csv").rename(tmp_path / "suite.csv")
    assert not {p[:3] for p in propose(exclude=[suite])[0]} & {p[:3] for p in chosen}


def test_the_workload_reads_back_with_padding_and_variants(script, tmp_path):
    problems = shapes.sample(400, 0, ["bfloat16", "float32", "float8_e4m3fn"])
    assert any(problem.alignment for problem in problems)
    with (tmp_path / "next.csv").open("w") as stream:
        write_csv(stream, script.COLUMNS.split(), (script.workload_row(p, "far") for p in problems))
    assert list(read_workload([tmp_path / "next.csv"]).counts) == problems


def test_too_few_shapes(propose):
    with pytest.raises(InputError, match="at least 10"):
        propose(problems=PROBLEMS[:5])
