import pytest

from gemmpick.bench import comparisons
from gemmpick.bench.running import BenchScope, bench, sampled
from gemmpick.core.errors import InputError
from gemmpick.core.instance import VENDOR, Instance
from gemmpick.core.problem import Problem, Variant
from gemmpick.dataset import Measurement, Outcome, Sweep
from gemmpick.report.wording import bench_remarks, bench_scope, peer_remarks
from tests.bench.replayed import COUNTS, GAIN, LOSS, PICK, RIVAL, source, tuned

IN_PANELS = Problem(
    16, 256, 256, dtype="float8_e4m3fn", variant=Variant("row", "bfloat16", preshuffled=True)
)


def run(*failures, pick=PICK, counts=COUNTS, peers=(), **options):
    scope = BenchScope(("torch", *peers))
    return bench(source(*failures), counts, lambda problem, gpu: pick, scope, **options)


def scripted(answer):
    """A source whose measurement of an instance in a job is `answer(job, instance)`."""
    made = source()
    made.roofline = lambda problems: None
    made.measure = lambda jobs, deadline: (
        Sweep(job.problem, tuple(answer(job, each) for each in job.instances)) for job in jobs
    )
    return made


def taking(instance, us):
    if instance.family == comparisons.PEER:
        return tuned(instance.params["name"], us, 1)
    return Measurement(instance.name, Outcome.OK, us, us)


def test_problems_count_once_in_means_and_by_their_calls_in_totals():
    report = run()
    expected = {"geomean": (2 * 0.8) ** 0.5, "min": 0.8, "max": 2, "share_slower": 0.5}
    assert report["speedup"] == pytest.approx(expected)
    assert report["total_us"] == {"picked": 1150, "torch": 2120}
    assert report["by"]["shape_class"]["skinny"]["speedup"]["geomean"] == pytest.approx(2)


def test_the_keys_that_scripts_read():
    report = run()
    assert set(report) == {
        "problems", "wrong", "failed", "unmeasured", "speedup", "share_vendor", "total_us",
        "gpu", "versions", "method", "by", "results",
    }  # fmt: skip
    assert set(report["results"][0]) == {
        "problem", "instance", "outcome", "sm_mhz", "throttled", "time_us", "torch_us", "speedup",
        "count", "roofline_us",
    }  # fmt: skip


def test_only_the_pick_and_torch_are_timed_by_default():
    jobs = []
    run(on_start=jobs.extend)
    assert [job.instances for job in jobs] == [(VENDOR, PICK)] * 2


def test_exhaustive_chooses_on_one_timing_and_scores_on_the_other():
    report = run(peers=["exhaustive"])
    found = [(row["tuned"], row["tuned_us"], row["efficiency"]) for row in report["results"]]
    assert found == [(PICK.name, 10, 1), (RIVAL.name, 25, 0.5)]
    expected = {"mean": 0.75, "p10": 0.55, "p1": 0.505, "min": 0.5}
    assert report["efficiency"] == pytest.approx(expected)


def test_picking_torch_is_no_gain():
    report = run(pick=VENDOR)
    assert (report["speedup"]["geomean"], report["share_vendor"]) == (1, 1)


@pytest.mark.parametrize(
    ("instance", "outcome", "counted"),
    [
        (PICK, Outcome.WRONG, (1, 0)),
        (PICK, Outcome.CRASHED, (0, 1)),
        (VENDOR, Outcome.WRONG, (1, 0)),
    ],
)
def test_a_bad_result_is_counted_and_earns_no_speedup(instance, outcome, counted):
    report = run((GAIN, instance, outcome))
    assert (report["wrong"], report["failed"]) == counted
    assert report["results"][0]["detail"] == f"{instance}: <b>off by 3"
    assert report["speedup"]["max"] == 0.8
    assert report["total_us"] == {"picked": 150, "torch": 120}


def test_a_wrong_instance_is_named_and_is_never_the_tuned_one():
    with pytest.warns(UserWarning, match=f"{RIVAL}, which was not picked, is wrong on {LOSS}"):
        report = run((LOSS, RIVAL, Outcome.WRONG), peers=["exhaustive"])
    assert report["results"][1]["tuned"] == VENDOR.name


def test_what_cannot_be_measured_is_counted():
    with pytest.warns(UserWarning, match="empty product"):
        report = run(counts=COUNTS | {Problem(0, 8, 8): 1})
    assert (report["problems"], report["unmeasured"]) == (2, 1)


def test_a_selector_of_other_kernels_is_refused():
    with pytest.raises(InputError, match="mine, which is not one of gemmpick's kernels"):
        run(pick=Instance("mine", "external"))


def test_each_peer_against_the_picks_torch_and_the_roofline():
    report = run(peers=["cublaslt", "exhaustive"])
    peer, floors = report["peers"]["cublaslt"], GAIN.bytes_moved / 1e5 * LOSS.bytes_moved / 1e5
    assert peer["our_speedup"] == pytest.approx({"geomean": 0.8**0.5, "min": 0.5, "max": 1.6})
    assert peer["speedup"]["geomean"] == pytest.approx(2**0.5)
    assert peer["tuning_s"] == pytest.approx({"median": 0.02, "total": 0.04})
    assert peer["roofline"] == pytest.approx((floors / (16 * 25)) ** 0.5)
    assert peer["our_roofline"] == pytest.approx((floors / (10 * 50)) ** 0.5)
    assert report["peers"]["torch"]["our_speedup"]["geomean"] == pytest.approx(1.6**0.5)
    assert report["peers"]["exhaustive"]["our_speedup"]["min"] == 0.5


@pytest.mark.parametrize("outcome", [each for each in Outcome if each != Outcome.OK])
def test_a_failed_peer_costs_one_cell_and_is_counted(outcome):
    report = run((LOSS, comparisons.peer("cublaslt"), outcome), peers=["cublaslt", "inductor"])
    failed, other = report["peers"]["cublaslt"], report["peers"]["inductor"]
    assert (failed["problems"], failed[outcome], failed["compared"]) == (2, 1, 1)
    assert (failed["our_speedup"]["geomean"], other["compared"]) == (pytest.approx(1.6), 2)
    assert (report["wrong"], report["failed"]) == (0, 0)
    assert peer_remarks(report)[-1].endswith(f"1 of 2, such as {LOSS}: <b>off by 3")


def test_a_peer_is_not_compared_where_the_pick_failed():
    peer = run((LOSS, PICK, Outcome.WRONG), peers=["cublaslt"])["peers"]["cublaslt"]
    assert (peer["ok"], peer["compared"], peer["speedup"]["max"]) == (2, 1, 1.25)


def test_a_missing_peer_is_reported_and_not_run():
    with pytest.warns(UserWarning, match="nvmmh is missing: <i>not installed"):
        report = run(peers=["nvmmh", "tunableop"])
    assert report["peers"]["nvmmh"] == {"missing": "<i>not installed"}
    assert list(report["results"][0]["peers"]) == ["tunableop"]
    assert "default call every time" in peer_remarks(report)[-1]


def test_samples_are_fixed_and_nested_and_slow_tuners_get_forty():
    problems = [Problem(m, 64, 64) for m in range(1, 101)]
    assert [each.m for each in sampled(problems, 3)] == [40, 54, 94]
    assert sampled(problems[::-1], 60) == sampled(problems, 60)[::-1]
    made, scope = (
        scripted(lambda job, each: taking(each, 10)),
        BenchScope(("cublaslt", "inductor"), 60),
    )
    report = bench(made, dict.fromkeys(problems, 1), lambda problem, gpu: VENDOR, scope)
    assert [each["problems"] for each in report["peers"].values()] == [60, 40]
    slow = [row["problem"] for row in report["results"] if "inductor" in row["peers"]]
    assert slow == list(map(str, sampled(problems, 40)))
    assert "60 problems, sampled from 100," in bench_scope(report) and report["unmeasured"] == 0


def with_a_second_timing(again):
    """At first the pick takes 20, the rival 10 and the rest 30. `again` is the pick's second."""

    def answer(job, instance):
        if len(job.instances) == 2 and instance == PICK:
            return again
        return taking(instance, {PICK: 20, RIVAL: 10}.get(instance, 30))

    scope = BenchScope(("exhaustive",))
    return bench(scripted(answer), {LOSS: 1}, lambda problem, gpu: PICK, scope)


@pytest.mark.parametrize(("us", "efficiency"), [(12.5, 0.8), (25, 0.4)])
def test_an_outliers_second_timing_stands_and_leaves_the_speedup(us, efficiency):
    report = with_a_second_timing(taking(PICK, us))
    assert (report["efficiency"]["p1"], report["first_efficiency"]["p1"]) == (efficiency, 0.5)
    assert (report["retimed"], report["speedup"]["geomean"]) == (1, pytest.approx(1.5))
    assert "second timing for 1 of" in bench_remarks(report)[0]


def test_a_pick_that_is_wrong_the_second_time_is_wrong():
    report = with_a_second_timing(Measurement(PICK.name, Outcome.WRONG, None))
    assert report["wrong"] == 1 and "speedup" not in report["results"][0]


@pytest.mark.parametrize(("picked", "speedup"), [(PICK, 2), (VENDOR, 0.2)])
def test_torch_is_timed_on_a_plain_weight(picked, speedup):
    problem = IN_PANELS
    plain = comparisons.on_plain_weight
    times = {PICK: 10, VENDOR: 100, plain(VENDOR): 20, plain(RIVAL): 15}
    made = scripted(lambda job, each: taking(each, times[each]))
    report = bench(made, {problem: 1}, lambda at, gpu: picked if at == problem else RIVAL)
    [row] = report["results"]
    assert (row["speedup"], row["plain"]) == (speedup, {"instance": RIVAL.name, "time_us": 15})
    assert report["preshuffle"]["geomean"] == pytest.approx(15 / times[picked])


def test_a_weight_that_preshuffle_would_leave_plain_runs_plain():
    twin, jobs = comparisons.plain_twin(IN_PANELS), []
    made = scripted(lambda job, each: taking(each, {PICK: 10, VENDOR: 20}[each]))

    def pick(problem, gpu):
        return VENDOR if problem.variant.preshuffled else PICK

    report = bench(made, {IN_PANELS: 2, twin: 3}, pick, on_start=jobs.extend)
    assert [(job.problem, job.instances) for job in jobs] == [(twin, (VENDOR, PICK))]
    found = [(row["problem"], row["count"], row["speedup"]) for row in report["results"]]
    assert found == [(str(IN_PANELS), 2, 2), (str(twin), 3, 2)] and "preshuffle" not in report
    assert bench_remarks(report)[0].startswith("1 ask for a preshuffled weight")
