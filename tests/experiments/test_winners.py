"""Tables that list only each problem's winner."""

import pytest

pytest.importorskip("xgboost")

from gemmpick.cli.evaluation import print_evaluation
from gemmpick.core.errors import InputError
from gemmpick.dataset import load
from gemmpick.models.evaluation import evaluate
from gemmpick.models.settings import TrainingSettings
from gemmpick.models.split import Split
from gemmpick.models.training import train
from gemmpick.selector import Selector
from gemmpick.selector.cards import H100
from tests.models import simulated

PROBLEMS = simulated.problems(300)
QUICK = TrainingSettings(rounds=10)


@pytest.fixture
def table(tmp_path):
    def loaded(lines):
        (path := tmp_path / "table.csv").write_text("\n".join(lines))
        return load([path])

    return loaded


def listing(winner_of):
    rows = (f"{p.m},{p.n},{p.k},{p.layout},bfloat16,{winner_of(p)},5.5" for p in PROBLEMS)
    return ["m,n,k,layout,dtype,instance,time_us", *rows]


def test_every_listed_winner_is_returned_and_no_efficiency_is_claimed(table, capsys):
    def arbitrary(problem):
        return f"kernel{sum(problem[:3]) // 16 % 7}"

    dataset = table(listing(arbitrary))
    run = train(dataset, H100, Split(), QUICK)
    selector = Selector(run.file)
    assert [selector.ranking(each)[0].name for each in PROBLEMS] == list(map(arbitrary, PROBLEMS))
    again = evaluate(dataset, run.file)
    for report in (run.report, again):
        assert "efficiency" not in report
        assert (report["listed"], report["listed_returned"]) == (300, 300)
        assert report["hit_rate"]["selector"] < 0.4  # held-out winners must not count as hits
    assert again["hit_rate"].items() <= run.report["hit_rate"].items()
    print_evaluation(run.report)
    assert "returns 300 of the 300" in capsys.readouterr().out


def test_a_tree_is_shipped_where_it_beats_copying_the_nearest_shape(table):
    # Both kernels win on multiples of 16, so no bound on K can tell them apart there.
    lines = listing(lambda p: f"k{p.k % 32 == 16}")
    run = train(table(lines), H100, Split(), QUICK)
    rates = run.report["hit_rate"]
    assert (run.report["method"], run.file.nearest) == ("tree", False)
    assert rates["selector"] == rates["tree"] == 1 > 0.8 > rates["nearest"]


def test_copying_is_shipped_where_each_weight_has_its_own_winner(table):
    rows = (
        f"{m},{n},{n},rc,bfloat16,k{n},5.5" for n in range(64, 3000, 64) for m in (100, 101, 102)
    )
    run = train(table(["m,n,k,layout,dtype,instance,time_us", *rows]), H100, Split(), QUICK)
    assert (run.report["method"], run.file.nearest) == ("nearest", True)
    assert run.report["hit_rate"]["nearest"] > run.report["hit_rate"]["tree"]


def test_compact_is_refused(table):
    with pytest.raises(InputError, match="would lose the listed winners"):
        train(table(listing(lambda _: "k")), H100, Split(), QUICK._replace(compact=True))


def test_a_lone_timing_among_full_ones_is_returned_and_never_scored(table, capsys):
    full = simulated.table(PROBLEMS[:60])
    lone = [f"{p.m},{p.n},{p.k},{p.layout},bfloat16,torch,,,,5.5" for p in PROBLEMS[60:90]]
    run = train(table(full + lone), H100, Split(), QUICK)
    assert run.report["problems"] == Split().held_out(PROBLEMS[:60]).sum()
    assert evaluate(table(full + lone), run.file)["problems"] == run.report["problems"]
    assert set(PROBLEMS[60:90]) <= set(run.file.measured)
    print_evaluation(run.report)
    assert "Caution: percentiles of under 100 problems" in capsys.readouterr().out


def test_tunableop_results_give_the_last_winner_of_each_problem(table):
    lines = [
        "Validator,PT_VERSION,2.6.0",
        "GemmTunableOp_BFloat16_TN,tn_64_16_32,Gemm_Rocblas_1,0.004",
        "GemmAndBiasTunableOp_Half_TN,tn_64_16_32,Gemm_Hipblaslt_TN_2,0.005",
        "GemmTunableOp_BFloat16_TN,tn_64_16_32_ld_32_32_64,Default,0.008",
        "GemmTunableOp_BFloat16_TN,tn_8_8_8",
    ]
    with pytest.warns(UserWarning, match="the last winner is used"):
        dataset = table(lines)
    selector = Selector(train(dataset, H100, Split(share=0), QUICK).file)
    assert selector.pick(16, 64, 32).name == "Default"
    assert selector.pick(16, 64, 32, dtype="float16", bias=True).name == "Gemm_Hipblaslt_TN_2"
    assert len(selector.measured) == 2


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_public_tables_of_winners(shared):
    aiter = load([shared / "faults/dsv3_a8w8_bpreshuffle_tuned_gemm.csv"], sms=80)
    for dataset in (aiter, load(list(shared.glob("seeds/004*")))):
        report = train(dataset, H100, Split(), QUICK).report
        assert report["listed_returned"] == report["listed"] > 100
