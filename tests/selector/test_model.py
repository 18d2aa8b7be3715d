"""Picking and predicting with a model, on the shipped one."""

import json
import math
import zlib
from base64 import b64encode
from dataclasses import replace

import numpy as np
import pytest

from gemmpick import selector
from gemmpick.core.errors import InputError
from gemmpick.core.instance import VENDOR, Instance
from gemmpick.core.problem import MAX_SIZE, Problem
from gemmpick.kernels.dense.sampling import sample
from gemmpick.selector import Selector
from gemmpick.selector.file import SelectorFile
from gemmpick.selector.installed import SHIPPED_FOLDER
from gemmpick.selector.measured import with_winners


@pytest.fixture(scope="module")
def h100():
    return selector.load(f"{SHIPPED_FOLDER}/h100.json")


def test_a_prediction_is_of_the_pick_or_of_a_named_instance(h100):
    picked = h100.pick(16, 50257, 768)
    assert h100.predict(16, 50257, 768) == h100.predict(16, 50257, 768, instance=picked.name)
    assert h100.predict(16, 50257, 768) < h100.predict(16, 50257, 768, instance=VENDOR) / 1.2
    assert selector.predict(16, 50257, 768, gpu="H100") == h100.predict(16, 50257, 768)


@pytest.mark.parametrize("problem", [Problem(8192, 8192, 8192), Problem(8, 16384, 16384)])
def test_large_products_are_predicted_a_little_above_the_roofline(h100, problem):
    assert 1 < h100.predict(*problem[:3]) / h100.file.gpu.roofline_us(problem) < 1.8


@pytest.mark.parametrize("size", [0, 1, MAX_SIZE])
def test_extreme_sizes_have_a_pick_and_a_finite_time(h100, size):
    assert 0 < h100.predict(size, size, size, batch=size) < math.inf


def test_a_ranking_holds_every_legal_instance_once(h100):
    for problem in sample(40, 3, ["bfloat16", "float32", "float8_e4m3fn"]):
        legal = [each.name for each in h100.file.instances if each.legality.admits(problem)]
        assert sorted(map(str, h100.ranking(problem))) == sorted(legal)


def test_torch_is_kept_where_the_gain_is_within_the_doubt(h100):
    [model] = h100.file.models
    doubting = Selector(h100.file._replace(models=(replace(model, doubt=20.0, most_doubt=1.0),)))
    problems = sample(60, 3, ["bfloat16"])
    changed = [each for each in problems if doubting.ranking(each)[0] != h100.ranking(each)[0]]
    assert changed
    for problem in changed:
        first, second = doubting.ranking(problem)[:2]
        torch_us, other_us = doubting.predicted_us(problem, [first, second])
        assert first == VENDOR and other_us < torch_us
        assert "uncertainty" in doubting.explain(problem).path[-1]


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"instance": "nonesuch"}, InputError, "no instance 'nonesuch'"),
        ({"instance": "gemv_1x4x2048_s1_w4"}, InputError, "cannot run.*m is 16"),
        ({"instance": 3}, TypeError, "an Instance or its name"),
        ({"bias": "no"}, TypeError, "bias must be True or False"),
        ({"tf32": "False"}, TypeError, "tf32 must be True or False"),
    ],
)
def test_a_mistake_is_named(h100, options, error, cause):
    with pytest.raises(error, match=cause):
        h100.predict(16, 64, 64, **options)


@pytest.mark.filterwarnings("ignore:.*vendor instance is picked")
def test_no_time_is_made_up_where_there_is_no_model(h100, small_file):
    assert Selector(small_file).predicted_us(Problem(8, 8, 8), [VENDOR]) is None
    for picker, options in ((Selector(small_file), {}), (h100, {"dtype": "int8"})):
        with pytest.raises(LookupError, match="no model of times"):
            picker.predict(8, 8, 8, **options)
    with pytest.raises(LookupError, match="no selector for the card"):
        h100.predict(8, 8, 8, gpu="A100")
    stranger = Selector(with_winners(h100.file, {Problem(8, 8, 8): Instance("new", "any")}))
    with pytest.raises(LookupError, match="does not know 'new'"):
        stranger.predict(8, 8, 8)


def test_times_from_another_card_come_with_a_warning(two_cards):
    h200 = Selector(two_cards)
    faster = h200.predict(8, 8192, 8192)
    with pytest.warns(UserWarning, match="float16 on NVIDIA H200 are those of NVIDIA H100"):
        assert faster < h200.predict(8, 8192, 8192, dtype="float16")


def test_a_round_trip_keeps_all_that_is_stored(h100):
    written = h100.file.to_json()
    again = SelectorFile.from_json(written)
    assert again.to_json() == written and again == h100.file
    assert list(map(tuple, again.instances)) == list(map(tuple, h100.file.instances))


def filled(value):
    def fill(array):
        numbers = np.full(array["shape"], value, array["type"])
        return array | {"deflated": b64encode(zlib.compress(numbers.tobytes())).decode()}

    return fill


@pytest.mark.parametrize(
    ("place", "change", "cause"),
    [
        (("models", 0, "forest", "left"), filled(9), "trees"),
        (("models", 0, "forest", "feature"), filled(9999), "trees"),
        (("models", 0, "forest", "roots"), filled(-1), "trees"),
        (("models", 0, "forest", "value"), filled(math.nan), "not finite"),
        (("models", 0, "forest", "value", "type"), lambda _: "object", "wrong type"),
        (("models", 0, "forest", "value", "deflated"), lambda text: text[:-16], "damaged"),
        (("models", 0, "forest", "value", "deflated"), lambda _: "AAAA", "cannot be unpacked"),
        (("models", 0, "costs", "groups"), filled(9999), "costs"),
        (("models", 0, "shortlist", "pooled"), lambda _: 0, "settings"),
        (("models", 0, "costs", "rows"), filled(10**6), "costs"),
        (("models", 0, "network", "weights"), lambda each: each[::-1], "network"),
        (("models", 0, "network", "spread"), filled(0), "network"),
        (("models", 0, "features", "steps", 9), lambda _: ["add", 9, 9], "step 9"),
        (("models", 0, "features", "steps", 9), lambda _: ["number", "1); abort("], "step 9"),
        (("models", 0, "features", "steps", 9), lambda _: ["gpu", "__class__"], "step 9"),
        (("models", 0, "features", "floor"), lambda _: -1, "features"),
        (("models", 0, "instances"), lambda _: "//8=", "not there"),
        (("models", 0, "instances"), lambda _: ["stranger"], "not there"),
        (("models", 0, "doubt"), lambda _: math.inf, "settings"),
        (("models", 0), lambda _: 3, "damaged"),
        (("measured", 0, "rows", 0), lambda row: [*row[:4], 10**6], "not there"),
        (("measured", 0, "rows", 0), lambda row: [-1, *row[1:]], "m must be"),
        (("measured", 0, "rows", 0), lambda row: ["1};", *row[1:]], "damaged"),
        (("measured", 0, "shared", "dtype"), lambda _: "quad", "quad"),
    ],
)
def test_damage_is_refused(h100, place, change, cause):
    data = holder = json.loads(h100.file.to_json())
    for step in place[:-1]:
        holder = holder[step]
    holder[place[-1]] = change(holder[place[-1]])
    with pytest.raises(InputError, match=cause):
        SelectorFile.from_json(json.dumps(data))
