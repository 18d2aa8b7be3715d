import math

import triton

from gemmpick.autotuning.ordering import likeliest_first
from gemmpick.core.key import Key
from tests.autotuning.known_order import nearest_64_first


def blocks(*sizes):
    return nearest_64_first(None, {str(size): triton.Config({"BLOCK": size}) for size in sizes})


def key(n, dtype="half"):
    return Key.checked({"n": n, "dtype": dtype})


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
