import os
import re
import shlex
import subprocess
import sys
import tomllib
from importlib import metadata
from itertools import chain
from zipfile import ZipFile

import pytest

from gemmpick import extras
from gemmpick.core.errors import InputError
from tests.conftest import ROOT


@pytest.mark.parametrize("installed", [True, False])
def test_the_line_installs_every_extra_into_this_environment(monkeypatch, installed):
    missing = "ray", "torch"
    monkeypatch.setattr(extras, "find_spec", lambda name: None if name in missing else name)
    monkeypatch.setattr(metadata, "distributions", lambda name: [name] * installed)
    extras.require("train")
    with pytest.raises(InputError, match=r"needs torch, ray\. Run: ") as refusal:
        extras.require("gpu", "cluster")
    # A copy that pip does not know is named by its folder: the name would be looked up on PyPI.
    source = "gemmpick" if installed else ROOT
    line = shlex.split(str(refusal.value).partition("Run: ")[2])
    assert line == [sys.executable, "-m", "pip", "install", f"{source}[gpu,cluster]"]


def test_no_extra_names_a_wheel_that_overwrites_another_packages_files():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    required = chain(project["dependencies"], *project["optional-dependencies"].values())
    assert not [each for each in required if re.match("xgboost|nvidia-nccl", each)]


@pytest.fixture
def import_xgboost(tmp_path):
    """Runs it where no package is installed, and pip sees only the wheels in `tmp_path`."""
    script = """
import sys
from gemmpick import extras
path = [*sys.path]
extras.import_xgboost()
import xgboost
assert sys.path == path
print(xgboost.__file__)
"""
    variables = {"PYTHONPATH": ROOT, "XDG_CACHE_HOME": tmp_path / "cache"}
    variables |= {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": tmp_path}
    command = [sys.executable, "-S", "-c", script]
    return lambda: subprocess.run(
        command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True
    )


def test_an_installed_xgboost_is_used_if_it_is_new_enough(import_xgboost, tmp_path):
    (own := tmp_path / "xgboost.py").write_text("__version__ = '3.2.0'")
    assert import_xgboost().stdout.strip() == str(own) and not (tmp_path / "cache").exists()
    own.write_text("__version__ = '2.1.4rc1'")
    assert "needs XGBoost 3 or later" in import_xgboost().stderr


def test_a_missing_xgboost_is_downloaded_once_and_outside_the_environment(import_xgboost, tmp_path):
    assert "pip install 'xgboost-cpu>=3'" in import_xgboost().stderr
    with ZipFile(path := tmp_path / "xgboost_cpu-3.1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("xgboost/__init__.py", "__version__ = '3.1'")
        for name, text in {
            "METADATA": "Metadata-Version: 2.1\nName: xgboost-cpu\nVersion: 3.1\n",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "RECORD": "",
        }.items():
            wheel.writestr(f"xgboost_cpu-3.1.dist-info/{name}", text)
    first = import_xgboost()
    assert first.stdout.startswith(str(tmp_path / "cache")) and "downloads" in first.stderr
    path.unlink()
    again = import_xgboost()
    assert (again.stdout, again.stderr) == (first.stdout, "")
