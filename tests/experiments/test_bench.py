import pytest

from gemmpick.dataset import Outcome
from gemmpick.experiments.bench import bench
from gemmpick.problem import VENDOR, InputError, Instance, Problem
from tests.experiments.replayed import COUNTS, GAIN, LOSS, PICK, RIVAL, meter


def run(*failures, pick=PICK, counts=COUNTS, **options):
    return bench(meter(*failures), counts, lambda problem, gpu: pick, **options)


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
    report = run(exhaustive=True)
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
        report = run((LOSS, RIVAL, Outcome.WRONG), exhaustive=True)
    assert report["results"][1]["tuned"] == VENDOR.name


def test_what_cannot_be_measured_is_counted():
    with pytest.warns(UserWarning, match="empty product"):
        report = run(counts=COUNTS | {Problem(0, 8, 8): 1})
    assert (report["problems"], report["unmeasured"]) == (2, 1)


def test_a_selector_of_other_kernels_is_refused():
    with pytest.raises(InputError, match="mine, which is not one of gemmpick's kernels"):
        run(pick=Instance("mine", "external"))
