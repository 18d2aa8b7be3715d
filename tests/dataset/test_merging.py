import pytest

from gemmpick.core.errors import InputError
from gemmpick.dataset import merge
from gemmpick.dataset.merging import updated
from tests.dataset.samples import DIGESTS, GPU, LARGE, SETUP, dataset, sweep, times


def with_version(**changed):
    return SETUP._replace(versions=SETUP.versions | changed)


def test_a_repeat_keeps_its_last_row():
    first = dataset(sweep(1, 10), sweep(2, 10, count=5, seconds=3.0))
    second = dataset(sweep(2, 50, instances=[LARGE], seconds=2.0), sweep(3, 50))
    merged = merge([first, second])
    assert times(merged, "large") == {1: 12, 2: 50, 3: 52}
    assert times(merged, "torch") == {1: 10, 2: 10, 3: 50}
    assert merged.counts.tolist() == [1, 5, 1]
    assert merged.conditions[1].seconds == pytest.approx(4.0)


def test_merging_with_itself_changes_nothing():
    one = dataset(sweep(1, count=3, seconds=2.0), sweep(2))
    assert list(merge([one, one]).sweeps()) == list(one.sweeps())


@pytest.mark.parametrize(
    ("setup", "message"),
    [
        (SETUP._replace(gpu=GPU._replace(name="Other")), "Test card .* in a but Other .* in b"),
        (SETUP._replace(gpu=GPU._replace(sms=16)), "132 SMs.* in a but .*16 SMs.* in b"),
        (SETUP._replace(method="warm"), "spaced in a but warm in b"),
        (with_version(torch="2.12"), "torch version is 2.11 in a but 2.12 in b"),
        (with_version(triton="3.7"), "triton version is 3.6 in a but 3.7 in b"),
        (with_version(cublas="13"), "cublas version is 12.8 in a but 13 in b"),
    ],
)
def test_different_setups_are_refused(setup, message):
    with pytest.raises(InputError, match=message):
        merge([dataset(sweep(1)), dataset(sweep(2), setup=setup)], ["a", "b"])


def test_another_driver_warns():
    with pytest.warns(UserWarning, match="driver version is 570 in dataset 1 but 580"):
        merged = merge([dataset(sweep(1)), dataset(sweep(2), setup=with_version(driver="580"))])
    assert merged.versions["driver"] == "570, 580"


def test_two_digests_of_a_family_are_refused():
    with pytest.raises(InputError, match="tiled kernels is t1 in a but t2 in b"):
        merge([dataset(sweep(1)), dataset(sweep(2, digests=DIGESTS | {"tiled": "t2"}))], ["a", "b"])


def test_an_outdated_row_never_replaces_a_fresh_one():
    changed = DIGESTS | {"tiled": "t2"}
    partly_outdated = updated(dataset(sweep(1, 90)), dataset(sweep(2, digests=changed)))
    merged = merge([dataset(sweep(1, 10, changed)), partly_outdated])
    assert times(merged, "small") == {1: 11, 2: 11}
