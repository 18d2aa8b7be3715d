"""The page as Chromium shows it."""

import csv
import json

import pytest

pytest.importorskip("xgboost")
pytest.importorskip("matplotlib")

from gemmpick import experiments
from gemmpick.bench.comparisons import peer
from gemmpick.bench.running import BenchScope, bench
from gemmpick.core.instance import Instance
from gemmpick.dataset import Outcome, load
from gemmpick.models.evaluation import evaluate
from gemmpick.models.settings import TrainingSettings
from gemmpick.models.split import Split
from gemmpick.models.training import train
from gemmpick.report import live, stored
from gemmpick.report.page import write
from gemmpick.selector import Selector
from gemmpick.selector.cards import H100
from gemmpick.selector.file import SelectorFile, Tree
from tests.bench import replayed
from tests.models import simulated

NO_FIGURE = "\N{EN DASH}"
TIMES = "\N{MULTIPLICATION SIGN}"
HOSTILE = (
    "</td></script><script>document.title='run'</script>",
    '"><img src=x onerror=alert(1)> {{ 7 * 7 }} $\\frac{$ 核 &amp;',
)


def always(name, gpu=H100):
    return SelectorFile(gpu, (Instance(name, "any"),), Tree(), ((0,),), (0,), {})


def table(path, rows):
    """A row is m, the count, an instance and its time."""
    with path.open("w", newline="", encoding="utf-8") as out:
        header = "m", "count", "instance", "time_us", "n", "k", "layout", "dtype"
        csv.writer(out).writerows([header, *((*row, 64, 64, "rc", "bf16") for row in rows)])
    return path


@pytest.fixture
def show(page, tmp_path):
    def opened(findings):
        write(findings, tmp_path / "report.html")
        page.open(tmp_path / "report.html")

    return opened


@pytest.fixture
def show_table(show, tmp_path):
    def opened(rows, file):
        dataset = load([table(tmp_path / "timings.csv", rows)])
        show(stored.of_evaluation(dataset, file, evaluate(dataset, file), {"file": "\udcff.csv"}))

    return opened


@pytest.fixture
def show_bench(show):
    def opened(*failures, peers=()):
        picks = dict.fromkeys(replayed.COUNTS, replayed.PICK)
        source = replayed.source(*failures)
        scope = BenchScope(("torch", *peers))
        report = bench(source, replayed.COUNTS, lambda problem, gpu: picks[problem], scope)
        show(live.of_bench(report, picks, picks.values(), H100, {}))

    return opened


@pytest.mark.parametrize("command", ["train", "evaluate"])
def test_the_training_dataset_fills_every_section(page, show, command):
    dataset = simulated.dataset(simulated.problems(40))
    trained = train(
        dataset, H100, Split(share=0.4), TrainingSettings(rounds=10, synthetic_problems=500)
    )
    report = trained.report
    if command == "train":
        show(stored.of_training(trained))
    else:
        show(stored.of_evaluation(dataset, trained.file, evaluate(dataset, trained.file), {}))
    assert page.each("h2")[:3] == [
        "How close to tuned",
        "How much faster than torch",
        "Where it loses",
    ]
    assert (page.missing, len(page.each("img"))) == ([], 6)
    assert f"Scored {report['problems']} held-out problems" in page.text("header")
    # Equal baselines show that they learnt from the same problems as in training.
    summaries = [report, *report["baselines"].values()]
    means = [f"{summary['efficiency']['mean']:.3f}" for summary in summaries]
    shown = page.column("methods", "mean")
    assert len(shown) == 5 and shown[:4] == means[:4]


def test_time_is_weighted_by_calls_and_a_loss_is_called_one(page, show_table):
    rows = [
        (8, 1000, "mine", 12),
        (8, 1000, "cublas", 10),
        (9, 1, "mine", 50),
        (9, 1, "cublas", 550),
    ]
    show_table(rows, always("mine"))
    totals = "1,001 calls of 2 problems take 12.05 ms against 10.55 ms: 1.50 ms lost (14.2%)"
    assert totals in page.text("#totals")
    assert page.text("#faster h2") == "How much faster than cublas"
    assert page.column("worst", "time lost") == ["2.00 ms"]
    assert page.missing == ["predicted", "features"]


def test_sorting_is_by_value_with_gaps_last(page, show_table):
    times = {8: (9, 1, 18), 100: (3000, 1000, 33000), 20: (80, 40, None)}
    rows = [
        (m, 1, name, us)
        for m, row in times.items()
        for name, us in zip(("mine", "best", "torch"), row, strict=True)
        if us
    ]
    show_table(rows, always("mine"))
    assert page.column("worst", "efficiency") == ["0.111", "0.333", "0.500"]
    for title, expected in [
        ("time lost", ["8.00 µs", "40.00 µs", "2.00 ms"]),
        ("time lost", ["2.00 ms", "40.00 µs", "8.00 µs"]),
        ("speed-up", [f"2.000{TIMES}", f"11.000{TIMES}", NO_FIGURE]),
        ("speed-up", [f"11.000{TIMES}", f"2.000{TIMES}", NO_FIGURE]),
        ("problem", [f"{m}x64x64 rc bfloat16" for m in (8, 20, 100)]),
    ]:
        page.sort("worst", title)
        assert page.column("worst", title) == expected
    assert page.each("#worst [aria-sort]") == ["problem"]


def test_a_hot_problem_with_a_small_loss_is_listed(page, show_table):
    losses = [(m, 1, 20) for m in range(1, 60)] + [(999, 10**6, 10.1)]
    rows = [(m, n, *run) for m, n, us in losses for run in (("mine", us), ("best", 10))]
    show_table(rows, always("mine"))
    listed = page.column("worst", "problem")
    assert len(listed) < len(losses) and listed[-1].startswith("999x")


def test_no_vendor_and_no_known_card_are_said_to_be_missing(page, show_table):
    unknown = H100._replace(name="unnamed GPU", capability=0)
    show_table([(8, 1, "mine", 5), (8, 1, "slower", 6)], always("mine", unknown))
    assert "No vendor instance" in page.text("#faster .missing")
    assert page.each("nav b") == ["1.000", "not measured", "0"]
    assert "no roof is drawn" in page.text("#roofline")
    assert "No pick was slower" in page.text("#losses")


def test_names_stay_text(page, cli, tmp_path):
    pytest.importorskip("mlflow")
    picked, tuned = HOSTILE
    timings = table(tmp_path / "<img src=x>.csv", [(8, 1, picked, 10), (8, 1, tuned, 5)])
    selector = tmp_path / "<!--{{ 7 }}.json"
    selector.write_text(always(picked, H100._replace(name="</title><i>card")).to_json())
    done = cli("evaluate", timings, "--selector", selector, "--report", "r.html", "--json")
    assert json.loads(done.stdout)["problems"] == 1
    assert "warning" not in done.stderr
    page.open(tmp_path / "r.html")
    assert page.column("worst", "picked") + page.column("worst", "tuned") == [picked, tuned]
    assert set(page.each(".legend li")) == set(HOSTILE)
    assert page.each("dd")[:2] == [timings.name, selector.name]
    assert "</title><i>card" in page.browser.title
    assert (len(page.each("script")), page.each("img:not([src^='data:'])")) == (1, [])


def test_an_escape_code_in_a_name_is_spelled_out(tmp_path):
    name = "red\x1b[31m\u202e"
    dataset = load([table(tmp_path / "t.csv", [(8, 1, name, 2), (8, 1, "other", 1)])])
    findings = stored.of_evaluation(dataset, always(name), evaluate(dataset, always(name)), {})
    write(findings, tmp_path / "page.html")
    html = (tmp_path / "page.html").read_text()
    assert r"red\x1b[31m\u202e" in html and "\x1b" not in html


def test_bench_with_the_whole_space(page, show_bench):
    show_bench(peers=["exhaustive"])
    assert page.each("nav b") == ["0.750", f"1.265{TIMES}", "50.0%"]
    assert page.column("methods", "mean") == ["0.750", "0.562"]
    assert "970.00 µs saved (45.8%)" in page.text("#totals")
    assert page.column("worst", "tuned") == [replayed.RIVAL.name]
    assert page.missing == ["predicted", "features"]


def test_bench_against_torch_alone_with_a_wrong_result(page, show_bench):
    show_bench((replayed.GAIN, replayed.PICK, Outcome.WRONG))
    assert page.text("#failures li") == f"{replayed.GAIN} {replayed.PICK}: <b>off by 3"
    assert page.each("nav b") == ["not measured", f"0.800{TIMES}", "100.0%"]
    assert page.missing == ["tuned", "families", "predicted", "features"]
    assert "--peers exhaustive" in page.text("#tuned")


@pytest.mark.filterwarnings("ignore:nvmmh is missing")
def test_bench_beside_the_peers(page, show_bench):
    crashes = [(problem, peer("inductor"), Outcome.CRASHED) for problem in replayed.COUNTS]
    show_bench(*crashes, peers=["cublaslt", "inductor", "nvmmh"])
    assert page.column("peers", "peer") == ["torch", "cublaslt", "inductor", "nvmmh (missing)"]
    assert page.column("peers", "failed") == ["0", "0", "2", NO_FIGURE]
    ahead = [f"1.265{TIMES}", f"0.894{TIMES}", NO_FIGURE, NO_FIGURE]
    assert page.column("peers", "picks over peer") == ahead
    assert page.column("peers", "all tuning")[1] == "40.00 ms"
    remarks = page.text("#beside ul")
    assert "<i>not installed" in remarks and "<b>off by 3" in remarks and "100 GB/s" in remarks


def test_a_comparison_shows_both_selectors_and_their_kernels_names_as_text(page, tmp_path):
    times = {64: (10, 5), 128: (8, 10), 256: (7, 7)}
    rows = [(m, 1, *each) for m, own in times.items() for each in zip(HOSTILE, own, strict=True)]
    a, b = (Selector(always(name)) for name in HOSTILE)
    experiments.compare(a, b, table(tmp_path / "timings.csv", rows), report=tmp_path / "page.html")
    page.open(tmp_path / "page.html")
    assert page.column("selectors", "mean") == ["0.8333", "0.9333"]
    assert "3 of 3 picks changed" in page.text("#outcome")
    assert page.column("wins", "B picked") == [HOSTILE[1]]
    assert page.column("losses", "B's efficiency") == ["0.800"]
    assert len(page.each("img")) == 2 and str(tmp_path) not in page.text("body")

    experiments.compare(a, a, table(tmp_path / "one.csv", rows[:2]), report=tmp_path / "page.html")
    page.open(tmp_path / "page.html")
    assert page.column("selectors", "standard error") == [NO_FIGURE] * 2
    assert page.text("#changes").count("There are none.") == 2
