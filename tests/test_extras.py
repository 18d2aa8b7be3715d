import shlex
import sys
from importlib import metadata
from pathlib import Path

import pytest

from gemmpick import extras
from gemmpick.core.errors import InputError


@pytest.mark.parametrize("installed", [True, False])
def test_the_line_installs_every_extra_into_this_environment(monkeypatch, installed):
    missing = "ray", "torch"
    monkeypatch.setattr(extras, "find_spec", lambda name: None if name in missing else name)
    monkeypatch.setattr(metadata, "distributions", lambda name: [name] * installed)
    extras.require("train")
    with pytest.raises(InputError, match=r"needs torch, ray\. Run: ") as refusal:
        extras.require("gpu", "cluster")
    # A copy that pip does not know is named by its folder: the name would be looked up on PyPI.
    source = "gemmpick" if installed else Path(__file__).parents[1]
    line = shlex.split(str(refusal.value).partition("Run: ")[2])
    assert line == [sys.executable, "-m", "pip", "install", f"{source}[gpu,cluster]"]
