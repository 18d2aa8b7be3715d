import errno
import os
import stat
import subprocess
import sys

import pytest

from gemmpick.files import replacing
from tests.conftest import PYTHONPATH


def write(path, text="new"):
    with replacing(path) as draft:
        draft.write_text(text)


@pytest.mark.parametrize("exists", [True, False])
def test_a_symbolic_link_stays_and_its_target_is_written(tmp_path, exists):
    target, link = tmp_path / "elsewhere/real.json", tmp_path / "link.json"
    if exists:
        write(target, "old")
    link.symlink_to(target)
    write(link)
    assert link.is_symlink()
    assert target.read_text() == "new"


@pytest.mark.parametrize("mode", [0o600, 0o444, 0o664])
def test_the_mode_is_kept_and_the_draft_shows_nothing_to_others(tmp_path, mode):
    path = tmp_path / "a.json"
    write(path, "old")
    path.chmod(mode)
    with replacing(path) as draft:
        draft.write_text("new")
        assert stat.S_IMODE(draft.stat().st_mode) == 0o600
    assert stat.S_IMODE(path.stat().st_mode) == mode


def test_a_failed_write_names_the_file_and_keeps_the_old_one(tmp_path):
    path = tmp_path / "a.json"
    write(path, "old")
    with pytest.raises(OSError, match=r"No space left.*/a\.json'"), replacing(path):
        raise OSError(errno.ENOSPC, "No space left on device")
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_a_killed_writers_draft_is_removed_and_a_live_ones_is_not(tmp_path):
    path = tmp_path / "a[1].json"
    program = (
        "import os, pathlib, sys; from gemmpick.files import replacing\n"
        "with replacing(pathlib.Path(sys.argv[1])): os.kill(os.getpid(), 9)"
    )
    subprocess.run([sys.executable, "-c", program, path], env={"PYTHONPATH": PYTHONPATH})
    assert len(list(tmp_path.iterdir())) == 1
    with replacing(path) as live:
        live.write_text("last")
        write(path)
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [(path.name, "last")]


def test_a_pipe_is_written_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    write(pipe)
    assert os.read(reader, 10) == b"new"
    os.close(reader)
