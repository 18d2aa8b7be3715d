import json
import re
import struct
from base64 import b64encode

import pytest

from gemmpick.core.errors import InputError
from gemmpick.core.instance import Instance
from gemmpick.core.legality import Legality
from gemmpick.selector import file as selector_file
from gemmpick.selector import filtering, load
from gemmpick.selector.cards import H100
from gemmpick.selector.file import SelectorFile, Tree, read_gpu


def packed(code, *values):
    return b64encode(struct.pack(f"<{len(values)}{code}", *values)).decode()


def test_the_arrays_are_stored_as_the_manual_says(small_file):
    data = json.loads(small_file.to_json())
    assert data["tree"] == {
        "feature": packed("H", 0),
        "threshold": packed("d", 32),
        "left": packed("i", -1),
        "right": packed("i", -2),
        "names": ["m"],
        "places": [2],
        "steps": [["problem", "m"], ["number", 1.0], ["max", 0, 1]],
    }
    assert data["rankings"] == {"lengths": packed("H", 2, 2), "positions": packed("H", 1, 0, 3, 2)}


def test_equal_parameters_of_different_types_keep_their_types():
    values = [1, 1.0, True, "1"]
    instances = [Instance(repr(x), "any", (("tile", x),)) for x in values]
    again = SelectorFile.from_json(SelectorFile.plain(H100, instances, range(4)).to_json())
    assert [repr(each.params["tile"]) for each in again.instances] == list(map(repr, values))


def test_version_1_is_converted_as_it_loads_and_is_not_written(small_file):
    data = json.loads(small_file.to_json()) | {"version": 1}
    data["instances"] = [instance.to_json() for instance in small_file.instances]
    del data["tree"]["steps"], data["tree"]["places"]
    for added in ("measured", "nearest", "models", "keys"):
        del data[added]
    converted = SelectorFile.from_json(json.dumps(data))
    assert converted == small_file
    assert json.loads(converted.to_json())["version"] == 3
    data["tree"]["names"] = ["moon_phase"]
    with pytest.raises(InputError, match="unknown feature 'moon_phase'"):
        SelectorFile.from_json(json.dumps(data))


def test_empty_arrays(small_file):
    bare = small_file._replace(tree=Tree(names=()), rankings=((),))
    assert SelectorFile.from_json(bare.to_json()) == bare


def test_too_many_instances_to_store(small_file):
    with pytest.raises(InputError, match="at most 65535 instances"):
        small_file._replace(instances=small_file.instances[:1] * 2**16).to_json()


def test_round_trip_keeps_everything(large_file):
    text = large_file.to_json()
    again = SelectorFile.from_json(text)
    assert again.to_json() == text
    assert list(map(tuple, again.instances)) == list(map(tuple, large_file.instances))
    assert (again.gpu, again.rankings) == (large_file.gpu, large_file.rankings)
    before, after = ([f.tree.names[i] for i in f.tree.feature] for f in (large_file, again))
    assert before == after


def test_the_order_of_about_does_not_change_the_file(small_file):
    abouts = {"a": 1, "b": 2}, {"b": 2, "a": 1}
    assert len({small_file._replace(about=about).to_json() for about in abouts}) == 1


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_by_an_editor(small_file, tmp_path, encoding):
    text = json.dumps(json.loads(small_file.to_json()), indent=2, sort_keys=True)
    (path := tmp_path / "s.json").write_text(text, encoding, newline="\r\n")
    assert load(path).file == small_file
    assert read_gpu(path) == small_file.gpu


def test_missing_file(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.json"):
        load(tmp_path / "absent.json")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b" \n", "empty"),
        (b'{"format":"gemmpick-selector","ver', "cut off"),
        (b"PAR1\xff\xfe\x80", "not a selector"),
        (b"[" * 100_000, "not a selector"),
        (b"[1]", "not a selector"),
        (b'{"format":"gemmpick-selector","version":4}', "version 4.*upgrade"),
        (b'{"format":"gemmpick-selector","version":1}', "damaged.*'gpu'"),
    ],
    ids=range(8),
)
def test_unreadable_files_name_the_file_and_the_cause(tmp_path, content, cause):
    (path := tmp_path / "s.json").write_bytes(content)
    for reader in (load, read_gpu):
        with pytest.raises(InputError, match=f"{re.escape(str(path))}: .*{cause}"):
            reader(path)


def test_size_limit(small_file, tmp_path, monkeypatch):
    monkeypatch.setattr(selector_file, "MAX_BYTES", 100)
    (path := tmp_path / "s.json").write_text(small_file.to_json())
    with pytest.raises(InputError, match="at most"):
        load(path)


def test_more_bounds_than_could_mean_anything(small_file, tmp_path, monkeypatch):
    monkeypatch.setattr(filtering, "MOST_BITS", 4096 * len(small_file.instances))
    bounded = Instance("a", "b", (), Legality(None, tuple(("bias", 0, i) for i in range(5000))))
    file = small_file._replace(instances=(bounded, *small_file.instances[1:]))
    (path := tmp_path / "s.json").write_text(file.to_json())
    with pytest.raises(InputError, match=r"damaged.*bounds"):
        load(path)


@pytest.mark.parametrize(
    ("place", "value", "cause"),
    [
        (("tree", "left"), packed("i", 0), "leads back"),
        (("tree", "right"), packed("i", 1), "outside the tree"),
        (("tree", "right"), packed("i", -3), "outside the tree"),
        (("tree", "right"), [-1], "'right' is not an array"),
        (("tree", "right"), packed("h", -1), "'right' is not an array"),
        (("tree", "right"), "*" + packed("i", -1), "'right' is not an array"),
        (("tree", "right"), "\N{EM DASH}", "'right' is not an array"),
        (("tree", "feature"), packed("H", 1), "no name"),
        (("tree", "threshold"), "", "differ in length"),
        (("tree", "threshold"), packed("d", float("nan")), "not finite"),
        (("tree", "steps", 0), ["problem", "moon_phase"], "moon_phase"),
        (("tree", "steps", 0), ["key", "m"], "not among its keys"),
        (("tree", "steps", 0), ["instance", "block_m"], "step 0"),
        (("tree", "places"), [3], "none of its steps"),
        (("tree", "places"), [], "none of its steps"),
        (("tree",), [], "damaged"),
        (("rankings",), [[1], [0]], "damaged"),
        (("rankings",), {"lengths": "", "positions": ""}, "ranking is missing"),
        (("rankings", "lengths"), packed("H", 2, 3), "ranking is missing"),
        (("rankings", "positions"), packed("H", 1, 0, 3, 5), "not there"),
        (("fallback",), [0, True, 2, 3, 4], "every instance once"),
        (("fallback",), [0, 0, 1, 2, 3], "every instance once"),
        (("instances",), [], "must have instances"),
        (("instances",), [Instance("a", "b", (("tile", [1]),)).to_json()], "parameter 'tile'"),
        (("instances", "name", 1), "tma", "name of its own"),
        (("instances", "name"), ["tma"], "differ in length"),
        (("instances", "params", "values", 0), ["tile", [1]], "parameter 'tile'"),
        (("instances", "params", "at", 1), [-1], "value that is not there"),
        (("instances", "params", "at", 1), 0, "damaged"),
        (("instances", "family", "at", 1), 99, "value that is not there"),
        (("instances", "bounds", "values", 0), ["luck", 0, 1], "luck"),
        (("instances", "kinds"), None, "damaged"),
        (("gpu", "sms"), 0, "not a card"),
        (("gpu", "sms"), "1); abort(", "not a card"),
        (("gpu", "tflops"), [], "not a card"),
        (("version",), "1", "version"),
    ],
)
def test_damage_is_refused(small_file, place, value, cause):
    data = holder = json.loads(small_file.to_json())
    for step in place[:-1]:
        holder = holder[step]
    holder[place[-1]] = value
    with pytest.raises(InputError, match=cause):
        SelectorFile.from_json(json.dumps(data))
