import runpy

import pytest

from gemmpick.core.instance import VENDOR, Instance
from gemmpick.core.legality import Legality
from gemmpick.core.problem import Problem
from gemmpick.selector.cards import H100
from gemmpick.selector.file import SelectorFile, Tree
from gemmpick.selector.measured import with_winners

WIDE = Instance("wide", "tiled", (), Legality(shared_bytes=200_000))
TEXT = SelectorFile(H100, (VENDOR, WIDE), Tree(), ((1,),), (0, 1), {}).to_json()


@pytest.fixture(autouse=True)
def selector_file(tmp_path):
    (tmp_path / "s.json").write_text(TEXT)


def test_python(cli, tmp_path):
    cli("export", "--to", "python", "--selector", "s.json", "--out", "new/picks.py")
    assert runpy.run_path(tmp_path / "new/picks.py")["pick"](8, 8, 8) == "wide"


def test_c_for_a_card_that_borrows(cli, tmp_path):
    done = cli("export", "--to", "c", "--selector", "s.json", "--gpu", "H200", "--out", "picks.h")
    assert '#define GEMMPICK_GPU "NVIDIA H200"' in (tmp_path / "picks.h").read_text()
    assert "borrows" in done.stderr


def test_another_operation_with_a_prefix(cli, tmp_path):
    options = "--operation", "experts", "--gpu", "H100", "--prefix", "moe"
    cli("export", "--to", "c", *options, "--out", "picks.h")
    header = (tmp_path / "picks.h").read_text()
    assert "moe_pick_for(" in header
    assert "gemmpick_" not in header.lower()


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (("--selector", "s.json"), "is one of the inputs"),
        (("--selector", "absent.json"), "absent.json"),
        (("--gpu", "T4"), "no selector for Tesla T4"),
        (("--prefix", "a-b"), "not 'a-b'"),
    ],
)
def test_a_mistake_gives_one_message_and_overwrites_nothing(cli, tmp_path, arguments, named):
    done = cli("export", "--to", "c", "--out", "s.json", *arguments)
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)
    assert named in done.stderr
    assert (tmp_path / "s.json").read_text() == TEXT


def test_compact_leaves_the_measured_winners_out(cli, tmp_path):
    file = with_winners(SelectorFile.from_json(TEXT), {Problem(8, 8, 8): VENDOR})
    (tmp_path / "s.json").write_text(file.to_json())
    for flags, name in (((), "torch"), (("--compact",), "wide")):
        cli("export", "--to", "python", "--selector", "s.json", "--out", "picks.py", *flags)
        assert runpy.run_path(tmp_path / "picks.py")["pick"](8, 8, 8) == name
