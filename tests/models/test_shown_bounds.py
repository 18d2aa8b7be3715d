"""What a table's gaps say about where an instance can run."""

import random

import pandas as pd
import pytest

from gemmpick.core.key import Key
from gemmpick.core.legality import UNBOUNDED
from gemmpick.core.problem import Problem
from gemmpick.experiments.api.inputs import dataset_of
from gemmpick.models.scoring import Scores
from gemmpick.models.timings import Timings, legal_pairs
from gemmpick.selector.cards import H100
from gemmpick.selector.file import SelectorFile

pytestmark = pytest.mark.filterwarnings("ignore:.*(fills in|count as failures)")

# By name: what each can run, and its time.
KERNELS = {
    "general": (lambda m, n, k: True, 10),
    "aligned": (lambda m, n, k: k % 128 == 0, 7),
    "skinny": (lambda m, n, k: m <= 16, 5),
}


def shapes(count, seed=0):
    draw = random.Random(seed)
    return [
        (int(2 ** draw.uniform(0, 12)), draw.randint(1, 64) * 128, draw.randint(1, 64) * 128 + odd)
        for odd in draw.choices([0, 0, 0, 0, 8, 64], k=count)
    ]


def table(sizes, kernels=KERNELS):
    rows = [
        (*shape, name, time_us)
        for shape in sizes
        for name, (runs, time_us) in kernels.items()
        if runs(*shape)
    ]
    return pd.DataFrame(rows, columns=["m", "n", "k", "instance", "time_us"])


def timings_of(rows):
    return Timings.of(dataset_of([rows], None, None))


def bounds(rows):
    return {each.name: set(each.legality.bounds) for each in timings_of(rows).instances}


def test_the_pairs_that_a_table_leaves_out_show_its_kernels_limits_and_no_others():
    assert bounds(table(shapes(300))) == {
        "general": set(),
        "aligned": {("k%128", 0, 0)},
        "skinny": {("m", -UNBOUNDED, 16)},
    }


@pytest.mark.parametrize("form", ["small", "sample", "winners", "mostly one instance"])
def test_no_kernel_is_legal_where_it_cannot_run(form):
    rows = table(shapes(12 if form == "small" else 300))
    if form == "sample":
        rows = rows.sample(frac=0.6, random_state=0)
    elif form == "winners":
        rows = rows.sort_values("time_us").drop_duplicates(["m", "n", "k"])
    elif form == "mostly one instance":
        rows = rows[rows["instance"] != "aligned"]
    instances, new = timings_of(rows).instances, shapes(300, seed=1)
    legal = legal_pairs([Problem(*shape) for shape in new], instances)
    for instance, admitted in zip(instances, legal.T, strict=True):
        runs = KERNELS[instance.name][0]
        assert admitted.any()
        assert all(runs(*shape) for shape, is_legal in zip(new, admitted, strict=True) if is_legal)


def test_a_full_table_or_a_random_sample_of_it_leaves_its_kernels_free():
    rows = table(shapes(200), {f"k{at}": (lambda *_: True, 1 + at) for at in range(40)})
    assert not any(bounds(rows).values())
    sample = timings_of(rows.sample(frac=0.2, random_state=0))
    new = [Problem(*shape) for shape in [*shapes(100, seed=1), (2**16, 2**16, 2**16 + 1)]]
    legal = legal_pairs(new, sample.instances)
    assert legal.mean() > 0.97 and legal[-1].mean() > 0.7


def test_one_recorded_failure_is_enough_even_in_a_sample():
    rows = table(shapes(200), dict.fromkeys("abc", (lambda *_: True, 1)))
    rows = rows.sample(frac=0.3, random_state=0).reset_index(drop=True)
    rows.loc[len(rows)] = 5000, 128, 128, "a", 0
    [a, *_] = timings_of(rows).instances
    assert not a.legality.admits(Problem(4500, 1024, 1024))


def test_sizes_that_vary_together_are_all_bounded():
    kernels = KERNELS | {"skinny": (lambda m, n, k: n <= 16, 5)}
    found = bounds(table([(size, size, 128) for size in range(1, 40)], kernels))
    assert found["skinny"] >= {("m", -UNBOUNDED, 16), ("n", -UNBOUNDED, 16)}


def test_a_kernel_that_never_ran_with_a_bias_is_not_picked_for_one():
    rows = table(shapes(30))
    rows = pd.concat([rows.assign(bias=0), rows[rows["instance"] == "general"].assign(bias=1)])
    assert ("bias", -UNBOUNDED, 0) in bounds(rows)["aligned"]


def test_a_stated_bound_takes_the_place_of_the_shown_one_of_its_sort_only():
    rows = table(shapes(300), KERNELS | {"both": (lambda m, n, k: m <= 16 and k % 128 == 0, 1)})
    rows.loc[rows["instance"] == "both", "requires"] = "m <= 24"
    assert bounds(rows)["both"] == {("m", -UNBOUNDED, 24), ("k%128", 0, 0)}


def test_keys_are_bounded_as_gemms_are():
    rows = table(shapes(300)).rename(columns={"m": "key_rows", "n": "key_n", "k": "key_Cols"})
    found = {each.name: each.legality for each in timings_of(rows).instances}
    key = Key.checked({"rows": 17, "n": 5, "Cols": 192})
    assert [name for name, legality in found.items() if legality.admits(key)] == ["general"]


def test_a_held_out_pick_that_cannot_run_is_not_hidden_by_its_own_row():
    timings = timings_of(table([shape for shape in shapes(90) if shape[0] <= 16] + [(64, 128, 8)]))
    order = [2, 0, 1]  # fastest first
    file = SelectorFile.plain(H100, timings.instances, order)
    held_out = timings.where(timings.timed_by_problem == 1)
    assert Scores.of_selector(held_out, file).first.tolist() == [1]
    assert Scores.of_selector(held_out, held_out.as_if_unseen(file)).first.tolist() == [2]
    assert held_out.failures.tolist() == [[True, False, True]]


def by_dtype(limits, count=300):
    """`limits` says what the kernel "own" can run in each dtype."""
    parts = (
        table(shapes(count), {"general": KERNELS["general"], "own": (runs, 5)}).assign(dtype=dtype)
        for dtype, runs in limits.items()
    )
    return pd.concat(parts, ignore_index=True)


@pytest.mark.parametrize("form", ["small", "whole", "sample", "winners"])
@pytest.mark.parametrize("loose_divisor", [1, 64])
def test_a_divisor_that_differs_by_dtype_is_kept_at_its_strictest(form, loose_divisor):
    limits = {
        "float16": lambda m, n, k: k % 128 == 0,
        "bfloat16": lambda m, n, k: k % loose_divisor == 0,
    }
    rows = by_dtype(limits, 12 if form == "small" else 300)
    if form == "sample":
        rows = rows.sample(frac=0.6, random_state=0)
    elif form == "winners":
        rows = rows.sort_values("time_us").drop_duplicates(["m", "n", "k", "dtype"])
    own = timings_of(rows).instances[1].legality
    for dtype, runs in limits.items():
        admitted = [x for x in shapes(300, seed=1) if own.admits(Problem(*x, dtype=dtype))]
        assert admitted and all(runs(*shape) for shape in admitted)


def test_a_range_that_differs_by_dtype_is_kept_at_its_strictest_but_costs_no_listed_winner():
    rows = by_dtype({"float16": lambda m, n, k: m <= 16, "bfloat16": lambda m, n, k: m <= 512})
    own = timings_of(rows).instances[1].legality
    assert [own.admits(Problem(m, 1024, 1024, dtype="float16")) for m in (16, 17)] == [True, False]
    winners = timings_of(rows.sort_values("time_us").drop_duplicates(["m", "n", "k", "dtype"]))
    assert all(each.legality.admits(x) for x, each in winners.fastest_instances.items())


def test_a_random_sample_of_many_layouts_leaves_its_kernels_free():
    rows = table(shapes(100), {f"k{at}": (lambda *_: True, 1 + at) for at in range(40)})
    rows = pd.concat(rows.assign(layout=layout) for layout in ("rc", "rr", "cr", "cc"))
    sample = timings_of(rows.sample(frac=0.2, random_state=0))
    new = [Problem(*shape) for shape in shapes(100, seed=1)]
    assert legal_pairs(new, sample.instances).mean() > 0.97
