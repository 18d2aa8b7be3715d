import math

import triton

from gemmpick.autotuning.ordering import likeliest_first
from gemmpick.autotuning.prior import prior_order
from gemmpick.core.key import Key


def blocks(*sizes, name="BLOCK_M"):
    return prior_order({str(size): triton.Config({name: size}) for size in sizes})


def key(n, dtype="half"):
    return Key.checked({"n": n, "dtype": dtype})


def test_the_prior_prefers_four_warps_three_or_four_stages_and_blocks_near_64():
    configs = {
        f"{size} {warps} {stages}": triton.Config({"BK": size, "GROUP": 8}, warps, stages)
        for size in (16, 64, 256)
        for warps in (1, 4, 16)
        for stages in (1, 3, 4, 6)
    }
    assert list(prior_order(configs))[:2] == ["64 4 3", "64 4 4"]


def test_a_block_that_reaches_1024_is_taken_to_be_flat():
    assert likeliest_first(blocks(64, 256, 1024, 4096), None, {})[0] == "1024"


def test_ties_do_not_depend_on_the_order_of_the_configs():
    assert likeliest_first(blocks(32, 128), None, {}) == likeliest_first(blocks(128, 32), None, {})


def test_near_winners_lead_and_untimed_likenesses_come_before_clear_losers():
    timed = {
        key(1000): {"256": 1.0, "64": 3.0, "32": 1.05, "16": math.inf},
        key(10): {"8": 1.0, "256": 2.0},
    }
    order = likeliest_first(blocks(8, 16, 32, 64, 256, 512), key(900), timed)
    assert order == ["256", "8", "32", "512", "64", "16"]


def test_the_same_dtype_is_nearer_than_the_same_size():
    timed = {key(100, "float"): {"16": 1.0}, key(300): {"256": 1.0}}
    assert likeliest_first(blocks(16, 64, 256), key(100), timed)[0] == "256"


def test_keys_where_none_of_the_configs_ran_are_left_out():
    timed = {key(1): {"16": math.inf, "pruned": 1.0}, Key.checked({"m": 1}): {"16": 0.0}}
    assert likeliest_first(blocks(16, 64), key(1), timed) == ["64", "16"]
