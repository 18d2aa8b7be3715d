import json
import math
import shutil
import time
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import pytest
from typer.testing import CliRunner

pytest.importorskip("xgboost")
pytest.importorskip("mlflow")

from gemmpick import dataset, experiments
from gemmpick.cli import build_app
from gemmpick.collect import opening
from gemmpick.core.errors import InputError
from gemmpick.core.instance import VENDOR
from gemmpick.core.problem import Problem
from gemmpick.dataset import Outcome, load, save
from gemmpick.experiments.tracking import promotion
from gemmpick.experiments.tracking.registry import Registry, open_store
from gemmpick.kernels import operation_named
from gemmpick.kernels.dense import sampling
from gemmpick.selector import cards, installed
from gemmpick.selector.file import SelectorFile
from gemmpick.selector.measured import with_winners
from gemmpick.selector.picking import Selector
from gemmpick.tune import budget, shortlists, tuning, user_selectors
from gemmpick.tune.budget import Budget
from gemmpick.tune.candidate import candidate
from gemmpick.tune.sweep_store import InstanceSpace
from tests.collect.replay import ReplaySource
from tests.models import simulated

CARD = cards.named("A100")
SPACE = InstanceSpace(simulated.INSTANCES, {"vendor": "v", "tiled": "t"})
PROBLEMS = simulated.problems(230)
AUDIT, POOL, WORKLOAD, OTHERS = PROBLEMS[:40], PROBLEMS[40:120], PROBLEMS[120:130], PROBLEMS[130:]
KNOWN = simulated.dataset(OTHERS)
UNTUNED = installed.VENDOR_ONLY._replace(gpu=CARD)
SLOWED, ODD_WINNER = simulated.tiled(64, 64), simulated.tiled(16, 32)


def on_new_card(problem, instance):
    """One tile is slower than the starting model thinks, and no model could guess the workload."""
    row = simulated.measured(problem, instance)
    if problem in WORKLOAD and instance == ODD_WINNER:
        return row._replace(time_us=1.0)
    return row._replace(time_us=row.time_us * (3 if instance == SLOWED else 1))


class Card(ReplaySource):
    def __init__(self, measure=on_new_card, breaks_after=math.inf):
        super().__init__(replace(simulated.dataset(PROBLEMS, measure), gpu=CARD))
        self.asked, self._breaks_after = [], breaks_after

    def measure(self, jobs, deadline):
        for sweep in super().measure(jobs, deadline):
            if len(self.asked) >= self._breaks_after:
                raise KeyboardInterrupt
            self.asked.append(sweep.problem)
            yield sweep


def request(workload=(), seconds=600):
    counts = dict.fromkeys(workload, 2)
    return tuning.TuneRequest(
        counts, AUDIT, POOL, SPACE, [KNOWN], Budget(time.monotonic(), seconds)
    )


def measured_by(source, asked):
    if asked.workload:
        shortlists.measure(source, asked.workload, asked.space, asked.budget, lambda _: None)
    return tuning.measure(source, asked, lambda _: None)


def run(*arguments):
    return CliRunner().invoke(build_app(), list(map(str, arguments)), catch_exceptions=False)


def picker():
    return installed.Installed(installed.user_folder())


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path / "home"


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("first")))
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        asked = request(WORKLOAD)
        measured = measured_by(Card(), asked)
        return measured, candidate(measured, asked, UNTUNED)


@pytest.fixture
def trained(first_run):
    return first_run[1]


@pytest.fixture
def registry():
    return Registry(open_store(None), CARD)


def vendor_only(trained):
    return trained._replace(file=installed.VENDOR_ONLY._replace(gpu=CARD, about={"dataset": ""}))


def test_the_audit_set_is_exhaustive_and_apart(first_run):
    measured, _ = first_run
    assert {sweep.problem for sweep in measured.audit} == set(AUDIT)
    for sweep in measured.audit:
        legal = [each for each in SPACE.instances if each.legality.admits(sweep.problem)]
        assert len(sweep.measurements) == len(legal)
    assert not {s.problem[:3] for s in measured.guided} & {problem[:3] for problem in AUDIT}


def test_audit_times_steer_nothing(first_run, trained):
    def inverted(problem, instance):
        row = on_new_card(problem, instance)
        return row._replace(time_us=1e4 / row.time_us) if problem in AUDIT else row

    asked = request(WORKLOAD)
    measured = measured_by(Card(inverted), asked)
    assert measured.audit != first_run[0].audit
    assert measured.guided == first_run[0].guided
    assert candidate(measured, asked, UNTUNED).file == trained.file


def test_the_current_picks_are_timed_with_care_on_the_audit_set(trained, monkeypatch):
    user_selectors.install(trained.file)
    source, jobs = Card(), []
    monkeypatch.setattr(source, "measure", lambda asked, _: jobs.extend(asked) or ())
    measured_by(source, request(seconds=0))
    assert len(jobs) == len(AUDIT)
    assert all(Selector(trained.file).ranking(j.problem)[0].name in j.finalists for j in jobs)


def test_an_instance_that_was_wrong_on_the_audit_set_is_never_picked(first_run):
    measured, _ = first_run
    sweep, *rest = measured.audit
    rows = tuple(
        row._replace(outcome=Outcome.WRONG) if row.instance == ODD_WINNER.name else row
        for row in sweep.measurements
    )
    with pytest.warns(UserWarning, match="wrong result"):
        found = candidate(
            measured._replace(audit=[sweep._replace(measurements=rows), *rest]),
            request(WORKLOAD),
            UNTUNED,
        )
    assert ODD_WINNER not in found.winners.values()
    assert not any(ODD_WINNER in Selector(found.file).ranking(each) for each in PROBLEMS)


def test_an_interrupted_run_resumes_and_measures_nothing_twice():
    asked = []
    for breaks_after in (15, 50):
        with pytest.raises(KeyboardInterrupt):
            measured_by(source := Card(breaks_after=breaks_after), request())
        asked += source.asked
    measured_by(source := Card(), request())
    assert sorted(asked + source.asked) == sorted(AUDIT + POOL)
    assert set(
        load([tuning.timings_folder(source.setup, SPACE) / "guided.parquet"]).problems
    ) == set(POOL)


def test_an_audit_problem_that_joins_the_workload_leaves_the_audit_set():
    measured_by(Card(), request()._replace(pool=POOL[:5]))
    measured = measured_by(Card(), request(AUDIT[:3])._replace(pool=POOL[:5]))
    assert {sweep.problem for sweep in measured.audit} == set(AUDIT[3:])


def test_timings_of_changed_kernels_are_taken_again():
    measured_by(Card(), request()._replace(pool=POOL[:5]))
    changed = SPACE._replace(digests=SPACE.digests | {"tiled": "new"})
    measured_by(source := Card(), request()._replace(pool=POOL[:5], space=changed))
    assert sorted(source.asked) == sorted(AUDIT + POOL[:5])


def test_other_versions_of_torch_get_another_folder():
    upgraded = simulated.SETUP._replace(versions={"torch": "2.12"})
    assert tuning.timings_folder(upgraded, SPACE) != tuning.timings_folder(simulated.SETUP, SPACE)


def test_a_spent_budget_measures_nothing_and_says_what_to_do():
    asked = request(seconds=0)
    measured = measured_by(source := Card(), asked)
    assert source.asked == []
    with pytest.raises(InputError, match=r"0 audit problems.*--minutes"):
        candidate(measured, asked, UNTUNED)


@pytest.mark.parametrize("deadline", [5, 50, 3000, 10**6])
def test_work_grows_to_fit_its_deadline(monkeypatch, deadline):
    clock = [0.0]
    monkeypatch.setattr(budget.time, "monotonic", lambda: clock[0])

    def work(size):
        clock[0] += size**1.1
        return size

    assert budget.largest_by(deadline, work, 1, 1000) >= min(1000, deadline / 8)
    assert clock[0] <= deadline


def test_no_size_is_wasted_just_short_of_the_largest(monkeypatch):
    sizes = []
    monkeypatch.setattr(budget.time, "monotonic", lambda: len(sizes))
    budget.largest_by(1000, sizes.append, 1200, 240_000)
    assert sizes == [3750, 30_000, 240_000]


def test_the_gate_and_the_way_back(trained, registry):
    no_winners = trained._replace(winners={})
    first = promotion.promote(no_winners, registry)
    assert first["promoted"] and "workload" not in first
    assert first["efficiency"]["mean"] > 0.93 > first["rivals"]["torch"]["efficiency"]["mean"]
    as_first = Path(first["selector"]).read_bytes()

    worse = promotion.promote(vendor_only(no_winners), registry)
    assert (worse["version"], worse["lost_to"], worse["selector"]) == (2, ["current"], None)
    assert registry.champion() == 1 and Path(first["selector"]).read_bytes() == as_first
    with pytest.raises(InputError, match="did not pass"):
        run("fetch", "--gpu", "A100", "--version", 2)
    run("fetch", "--gpu", "A100", "--version", 2, "--out", "refused.json")
    assert json.loads(Path("refused.json").read_text())["instances"]["name"][0] == "torch"

    # The selector is refused again, and the winners go onto the current one.
    rescued = promotion.promote(vendor_only(trained), registry)
    assert (rescued["refused_tree"]["version"], registry.champion()) == (3, 4)
    assert rescued["efficiency"] == first["efficiency"]
    assert rescued["workload"]["efficiency"]["min"] == 1
    for each in WORKLOAD:
        assert picker().pick(*each[:3], layout=each.layout, gpu="A100") == ODD_WINNER

    run("rollback", "--gpu", "A100")
    assert registry.champion() == 1 and Path(first["selector"]).read_bytes() == as_first

    # As on another machine that shares the registry.
    shutil.rmtree(installed.user_folder())
    assert promotion.promote(vendor_only(no_winners), registry)["lost_to"] == ["champion"]
    run("fetch", "--gpu", "a100")
    assert Path(first["selector"]).read_bytes() == as_first

    run("rollback", "--gpu", "A100")
    assert registry.champion() is None and not Path(first["selector"]).exists()
    for arguments, cause in [
        (("rollback", "--gpu", "A100"), "nothing to roll back"),
        (("fetch", "--gpu", "A100"), "no champion"),
        (("fetch", "--gpu", "A100", "--version", 99), "99"),
        (("fetch", "--gpu", "x' OR '1"), "registered: NVIDIA A100"),
    ]:
        with pytest.raises(InputError, match=cause):
            run(*arguments)

    slow = trained.file._replace(instances=(SLOWED,), models=(), measured={})
    slow = slow._replace(rankings=((0,),), fallback=(0,))
    user_selectors.install(slow)
    assert promotion.promote(no_winners._replace(file=slow), registry)["lost_to"] == ["torch"]
    assert [path.name for path in Path().iterdir()] == ["refused.json"]


@pytest.fixture
def on_the_card(monkeypatch, tmp_path, library_is_absent):
    save(KNOWN, tmp_path / "known.parquet")
    monkeypatch.setattr(dataset, "BUNDLED", tmp_path / "known.parquet")
    monkeypatch.setattr(dataset, "BUNDLED_OTHER_CARD", tmp_path / "absent.parquet")
    monkeypatch.setattr(opening, "open_source", lambda *_: nullcontext(Card()))
    monkeypatch.setattr(sampling, "sample", lambda count, *_: AUDIT if count < 1000 else POOL)
    monkeypatch.setattr(operation_named("dense").space, "instances", lambda: SPACE.instances)
    monkeypatch.setattr(operation_named("dense").space, "digests", lambda: SPACE.digests)


def test_the_command_installs_a_selector_that_pick_finds(on_the_card, cli):
    lines = [f"{p.m},{p.n},{p.k},{p.layout}" for p in (*WORKLOAD, Problem(2**20, 2**20, 8))]
    Path("shapes.csv").write_text("\n".join(["m,n,k,layout", *lines]))

    with pytest.warns(UserWarning, match="too large"):
        report = json.loads(run("tune", "--workload", "shapes.csv", "--json").stdout)
    assert (report["problems"], report["workload"]["problems"]) == (len(AUDIT), len(WORKLOAD))
    assert report["workload"]["speedup"]["geomean"] > report["speedup"]["geomean"] > 1
    assert picker().predict(*POOL[0][:3], layout=POOL[0].layout, gpu="A100") > 0  # it has a model
    picked = cli("pick", *WORKLOAD[0][:3], "--layout", WORKLOAD[0].layout, "--gpu", "A100")
    assert (picked.stdout.split()[0], picked.stderr) == (ODD_WINNER.name, "")
    with pytest.warns(UserWarning, match="does not cover float16"):
        assert picker().pick(64, 64, 64, dtype="float16", gpu="A100") == VENDOR

    # The winners outlive the workload file.
    words = run("tune").stdout
    assert "40 audit problems" in words and "10 workload problems" in words


def test_a_run_too_short_to_learn_keeps_the_workloads_winners(on_the_card, monkeypatch):
    monkeypatch.setattr(Budget, "leaves_time_to_learn", lambda self: False)
    result = experiments.tune(WORKLOAD, minutes=1)
    assert result.promoted and result.audit is None and result.workload.efficiency.min == 1
    assert picker().serving(CARD).file == result.selector.file
    assert {result.selector.ranking(each)[0] for each in WORKLOAD} == {ODD_WINNER}
    assert [each.name for each in Path(result.as_dict()["timings"]).iterdir()] == [
        "workload.parquet"
    ]

    Path("one.csv").write_text("m,n,k,layout\n{},{},{},{}".format(*POOL[0][:3], POOL[0].layout))
    words = run("tune", "--workload", "one.csv").stdout
    assert "11 workload problems" in words and "Version 2" in words and "audit" not in words


def test_a_new_model_keeps_the_other_layouts_and_the_earlier_winners(first_run, trained):
    """As on a second machine, which has fetched the selector and has none of its timings."""
    current = with_winners(trained.file, trained.winners)
    sweeps = [
        each for each in first_run[0].audit + first_run[0].guided if each.problem.layout == "rc"
    ]
    measured = first_run[0]._replace(audit=sweeps[:25], guided=sweeps[25:], workload=[])
    others = [each for each in POOL if each.layout != "rc"]
    picks = [Selector(current).ranking(each)[0] for each in others]
    assert set(picks) != {VENDOR} and "rc" in {each.layout for each in WORKLOAD}

    new = Selector(candidate(measured, request(), current).file)
    assert [new.ranking(each)[0] for each in others] == picks
    assert {new.ranking(each)[0] for each in WORKLOAD} == {ODD_WINNER}

    changed = request()._replace(space=SPACE._replace(digests=SPACE.digests | {"tiled": "new"}))
    new = Selector(candidate(measured, changed, current).file)
    assert [new.ranking(each)[0] for each in others] == picks
    assert "rc" not in {each.layout for each in new.measured}


@pytest.mark.filterwarnings("ignore:left out for giving a wrong result")
def test_a_kernel_that_was_wrong_on_the_workload_is_picked_nowhere(
    on_the_card, trained, monkeypatch
):
    def measure(problem, instance):
        row = on_new_card(problem, instance)
        return row._replace(outcome=Outcome.WRONG) if instance == ODD_WINNER else row

    user_selectors.install(trained.file)
    assert any(ODD_WINNER in picker().serving(CARD).ranking(each) for each in POOL)
    monkeypatch.setattr(opening, "open_source", lambda *_: nullcontext(Card(measure)))
    monkeypatch.setattr(Budget, "leaves_time_to_learn", lambda self: False)
    assert experiments.tune(WORKLOAD).promoted
    assert not any(ODD_WINNER in picker().serving(CARD).ranking(each) for each in PROBLEMS)


def test_a_wrong_kernel_leaves_the_current_selector_when_nothing_is_promoted(trained, registry):
    slow = SelectorFile.plain(CARD, (ODD_WINNER, SLOWED), (0, 1))
    user_selectors.install(slow)
    refused = trained._replace(file=slow._replace(about={"dataset": ""}), winners={})
    assert promotion.promote(refused, registry, {ODD_WINNER.name})["lost_to"] == ["torch"]
    assert {picker().serving(CARD).ranking(each)[0] for each in POOL} == {SLOWED}


def test_too_small_an_audit_set_loses_no_winner(on_the_card, monkeypatch):
    monkeypatch.setattr(
        sampling, "sample", lambda count, *_: AUDIT[:5] if count < 1000 else POOL[:5]
    )
    with pytest.warns(UserWarning, match="only the workload's winners are kept"):
        result = experiments.tune(WORKLOAD)
    assert result.audit is None and result.selector.ranking(WORKLOAD[0])[0] == ODD_WINNER


@pytest.mark.parametrize("minutes", ["0", "nan", "inf"])
def test_a_senseless_budget_is_refused(minutes):
    with pytest.raises(InputError, match="--minutes must be from 1"):
        run("tune", "--minutes", minutes)
