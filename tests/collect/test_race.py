import random
from functools import partial

import pytest

from gemmpick.collect.race import race


def run(speeds, favoured=(), seed=0, slowdown=lambda call: 1.0):
    """Also gives every timing that was taken, in order."""
    log = []

    def stopwatch(name):
        log.append((name, speeds[name] * slowdown(len(log))))
        return log[-1][1]

    stopwatches = {name: partial(stopwatch, name) for name in speeds}
    return *race(stopwatches, favoured, 5, random.Random(seed)), log


def test_finalists_take_turns_in_changing_order():
    *_, log = run(dict.fromkeys("abcdef", 10.0))
    turns = [tuple(name for name, _ in log[at : at + 6]) for at in range(0, len(log), 6)]
    assert all(sorted(turn) == list("abcdef") for turn in turns)
    assert len(set(turns)) > len(turns) / 2


def test_the_slow_are_timed_least_unless_favoured():
    speeds = {f"fast{i}": 10 + i / 10 for i in range(12)}
    speeds |= {"slow": 50.0, "slower than any stall": 2000.0, "torch": 60.0}
    times, scores, log = run(speeds, favoured=["torch", "absent"])
    assert times == speeds
    assert set(scores) == {f"fast{i}" for i in range(8)} | {"torch"}
    names = [name for name, _ in log]
    counts = map(names.count, ("slower than any stall", "slow", "fast11", "fast0"))
    assert list(counts) == [1, 2, 3, 13]


def test_a_favoured_contender_that_is_far_behind_is_scored_on_one_timing():
    speeds = {"fast": 100.0, "torch": 5000.0}
    times, scores, log = run(speeds, favoured=["torch"])
    assert times == scores == speeds
    assert [name for name, _ in log].count("torch") == 2


@pytest.mark.parametrize("factor", [1.2, 2.0, 20.0])
def test_no_single_stall_changes_a_time_or_a_finalist(factor):
    speeds = {f"fast{i}": 10 + i / 10 for i in range(12)} | {"slow": 13.0}
    *expected, log = run(speeds)
    for stalled in range(len(log)):
        stall = partial(lambda at, call: factor if call == at else 1.0, stalled)
        assert list(run(speeds, slowdown=stall)[:2]) == expected, log[stalled]


@pytest.mark.parametrize("timings", [(50.0, 400.0), (400.0, 50.0)])
def test_a_stall_is_not_stored_as_a_slow_contenders_time(timings):
    stopwatches = {f"fast{i}": partial(float, 10) for i in range(8)}
    times, _ = race(stopwatches | {"slow": iter(timings).__next__}, (), 5, random.Random(0))
    assert times["slow"] == 50


def test_no_timing_both_chooses_and_scores():
    times, scores, log = run(dict.fromkeys("abc", 1.0), slowdown=lambda call: 1000.0 + call)
    choosing, scoring = log[:-15], log[-15:]
    assert set(times.items()) <= set(choosing)
    assert set(scores.items()) <= set(scoring)
    assert len(scores) == 3


@pytest.mark.parametrize("drift", [0.001, -0.001])
@pytest.mark.parametrize("order", [1, -1])
def test_a_drifting_clock_does_not_choose_the_winner(drift, order):
    """Over the race the clock moves by a quarter, and the winner leads by 3%."""
    speeds = dict([(f"k{i}", 100.0 * 1.03**i) for i in range(100)][::order])
    for seed in range(20):
        times, scores, _ = run(speeds, seed=seed, slowdown=lambda call: 1 + drift * call)
        finalists = {name: times[name] for name in scores}
        assert min(finalists, key=finalists.get) == min(scores, key=scores.get) == "k0"


def test_one_lucky_timing_does_not_win():
    for lucky in range(8):
        luck = partial(lambda at, call: 0.9 if call == at else 1.0, lucky)
        assert run({"a": 10.0, "b": 10.5}, slowdown=luck)[0] == {"a": 10.0, "b": 10.5}


def test_a_sampled_contender_is_timed_twice_unless_it_is_a_finalist():
    speeds, log = {f"k{i}": 10 + i / 10 for i in range(12)}, []

    def stopwatch(name):
        log.append(name)
        return speeds[name] + 30 * (log.count(name) == 1)  # a graph's first replay stalls

    stopwatches = {name: partial(stopwatch, name) for name in speeds}
    times, scores = race(stopwatches, (), 5, random.Random(0), sampled=set(speeds))
    assert times == speeds and list(scores) == list(speeds)[:8]
    assert (log.count("k0"), log.count("k11")) == (12, 2)


def test_no_contender():
    assert run({}) == ({}, {}, [])


def test_comparisons_are_scored_and_take_no_finalists_place():
    speeds = {f"own{i}": 10 + i / 10 for i in range(12)}
    stopwatches = {name: partial(float, us) for name, us in speeds.items()}
    comparisons = {f"peer{i}": partial(float, 1 + 100 * (i == 0)) for i in range(9)}
    times, scores = race(stopwatches, (), 5, random.Random(0), comparisons)
    assert set(scores) == set(run(speeds)[1]) | set(comparisons) and times["peer0"] == 101
