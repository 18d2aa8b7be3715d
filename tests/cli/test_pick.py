import json

import pytest

from gemmpick.core.instance import Instance
from gemmpick.core.key import Key
from gemmpick.core.legality import Legality
from gemmpick.selector import pick, predict
from gemmpick.selector.cards import H100
from gemmpick.selector.file import SelectorFile, Tree
from gemmpick.selector.measured import with_winners


@pytest.fixture(autouse=True)
def selector_file(tmp_path):
    kinds = (("rc", "bfloat16"),)
    instances = (
        Instance("[bold]small", "ours", (("block_m", 16),), Legality(kinds)),
        Instance("aligned", "ours", (), Legality(kinds, (("vector_inputs", 16, 16),))),
    )
    tree = Tree.of_dense((0, 0), (8.0, 32.0), (~1, ~0), (1, ~1), names=("m",))
    file = SelectorFile(H100, instances, tree, ((0,), (1,)), (0, 1), {})
    (tmp_path / "s.json").write_text(file.to_json())


def test_the_choice_and_why(cli):
    lines = cli("pick", 16, 64, 100, "--selector", "s.json").stdout.splitlines()
    assert lines[0] == "[bold]small"
    assert "  m is 16: above 8 and at most 32" in lines
    assert "  vector_inputs is 8, and must be at least 16: aligned" in lines


def test_json_stays_clear_of_warnings(cli):
    done = cli("pick", 64, 64, 64, "--selector", "s.json", "--gpu", "H200", "--top", 1, "--json")
    answer = json.loads(done.stdout)
    assert (answer["instance"], answer["ranking"]) == ("aligned", ["aligned"])
    assert done.stderr.count("warning:") == 1


def test_the_default_is_the_librarys_pick(cli):
    answer = json.loads(cli("pick", 16, 50257, 768, "--gpu", "H100", "--json").stdout)
    assert answer["instance"] == pick(16, 50257, 768, gpu="H100").name


def test_an_unknown_card_gets_the_vendor(cli):
    done = cli("pick", 1, 2, 3, "--gpu", "Voodoo 2")
    assert (done.returncode, done.stdout.split()[0]) == (0, "torch")
    assert "Voodoo 2" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ((1, 2, 3, "--layout", "nt"), "'nt'"),
        (("--", -1, 2, 3), "m must be from 0"),
        ((1, 2, 3, "--selector", "absent.json"), "absent.json"),
        ((1, 2, 3, "--selector", "s.json", "--dtype", "int8"), "1x2x3 rc int8"),
        (("--operation", "sums", "rows=1"), "unknown operation 'sums'"),
        (("--operation", "experts", 1, 2, 3), "NAME=VALUE, not '1'"),
        (("--operation", "experts", "tokens=1", "--dtype", "fp8"), "--dtype is for dense GEMM"),
    ],
)
def test_a_mistake_gives_one_message(cli, arguments, named):
    done = cli("pick", *arguments)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (1, "", 1)
    assert named in done.stderr


def test_json_has_the_predicted_times_of_the_pick_and_of_torch(cli):
    answer = json.loads(cli("pick", 16, 50257, 768, "--gpu", "H100", "--json").stdout)
    assert answer["predicted_us"] == pytest.approx(predict(16, 50257, 768, gpu="H100"))
    assert answer["torch_us"] == pytest.approx(
        predict(16, 50257, 768, instance="torch", gpu="H100")
    )
    of_tree = json.loads(cli("pick", 16, 64, 64, "--selector", "s.json", "--json").stdout)
    assert of_tree["predicted_us"] is of_tree["torch_us"] is None


def test_it_says_how_sure_it_is_and_what_was_measured_nearby(cli):
    arguments = "pick", 16, 50257, 768, "--gpu", "H100"
    answer, words = json.loads(cli(*arguments, "--json").stdout), cli(*arguments).stdout
    times = [predict(16, 50257, 768, instance=name, gpu="H100") for name in answer["ranking"]]
    assert answer["ranking_us"] == pytest.approx(times)
    assert (answer["confidence"], answer["far"]) == ("high", {})
    assert f"  3. {answer['ranking'][2]}, predicted to take {times[2]:.1f} µs" in words
    assert f"{answer['torch_us'] / times[0]:.3f}x the speed of torch" in words
    assert "  {problem}: {winner}".format(**answer["nearest"][2]) in words


def test_dtypes_are_spelled_as_in_tables_and_variants_have_options(cli):
    options = "--dtype", "fp8", "--scale", "tensor", "--out-dtype", "fp16", "--fast-accum"
    answer = json.loads(cli("pick", 16, 256, 256, *options, "--gpu", "H100", "--json").stdout)
    assert answer["problem"].endswith("float8_e4m3fn scale=tensor out_dtype=float16 fast_accum")


def test_another_operation_is_asked_by_its_key(cli):
    key = "rows=513", "groups=8", "n=4096", "k=4096"
    done = cli("pick", "--operation", "grouped_mm", *key, "--gpu", "H100", "--json")
    answer = json.loads(done.stdout)
    assert "operation=grouped_mm rows=513" in answer["problem"]
    assert answer["path"][0].startswith(f"{answer['instance']} is predicted")
    assert answer["predicted_us"] <= answer["torch_us"]


def test_a_users_selector_of_keys(cli, tmp_path):
    winners = {Key.checked({"rows": 8, "dtype": "half"}): Instance("wide", "any")}
    file = with_winners(SelectorFile.plain(H100, [], []), winners)._replace(nearest=True)
    (tmp_path / "keys.json").write_text(file.to_json())
    lines = cli("pick", "rows=9", "--selector", "keys.json").stdout.splitlines()
    assert (lines[0], lines[-4]) == ("wide", "  it won the nearest listed problem")
    assert lines[-1] == "  dtype=half rows=8: wide"


def test_thousands_of_excluded_instances_take_a_few_lines(cli, tmp_path):
    instances = [
        Instance(f"tile_{at}", "ours", (), Legality(None, (("m", 1 + at // 10, 999),)))
        for at in range(2000)
    ]
    (tmp_path / "s.json").write_text(SelectorFile.plain(H100, instances, range(2000)).to_json())
    lines = cli("pick", 1, 64, 64, "--selector", "s.json").stdout.splitlines()
    assert "  m is 1, and must be at least 2: tile_10 and 9 more" in lines
    assert lines[-1] == "  1,930 more for other reasons, which --json lists" and len(lines) < 20
