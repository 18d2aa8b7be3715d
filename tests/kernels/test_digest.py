import importlib.util
import shutil
import sys
from itertools import count

import pytest

from gemmpick import dataset
from gemmpick.collect.collector import collect
from gemmpick.kernels.backends import launch
from gemmpick.kernels.common import call
from gemmpick.kernels.dense import families
from gemmpick.kernels.digest import code_digest
from tests.collect.replay import ReplaySource

SOURCE = """
from functools import cache, partial
from typing import NamedTuple
import triton.language as tl

ROWS, COLUMNS = 2, 8
WARPS = {"small": 1, "large": 4}
WIDTH, KIND = tl.constexpr(64), tl.float32

def padding(x):
    return x + 100

def scaled(factor, x):
    return factor * x

@cache
def remembered(x):
    return x - 200

STEPS = (partial(scaled, 300),)

class Tile(NamedTuple):
    side: int = 400

    @property
    def area(self):
        return padding(self.side)

    def unused(self):
        return 500

def plan(x):
    return ROWS / COLUMNS, WARPS[x], Tile().area, remembered(x), STEPS[0](x), WIDTH, KIND
"""


@pytest.fixture
def digest(tmp_path):
    numbers = count()

    def of(source):
        (path := tmp_path / f"{next(numbers)}.py").write_text(source)
        spec = importlib.util.spec_from_file_location("gemmpick.kernels.trial", path)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return code_digest(module.plan)

    return of


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("= 2, 8", "= 8, 2"),
        ('1, "large": 4', '4, "large": 1'),
        ("(64)", "(32)"),
        ("float32", "float16"),
        ("+ 100", "* 100"),
        ("200", "201"),
        ("300", "301"),
        ("factor * x", "factor + x"),
        ("400", "401"),
    ],
)
def test_a_digest_follows_all_that_a_plan_reaches(digest, old, new):
    assert digest(SOURCE.replace(old, new)) != digest(SOURCE)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("padding(x):\n", 'padding( x: int ):  # why\n    """What."""\n'),
        ("500", "501"),
        ("def plan", "UNUSED = 1\ndef plan"),
    ],
)
def test_a_digest_ignores_looks_and_code_that_is_not_reached(digest, old, new):
    assert old in SOURCE and digest(SOURCE.replace(old, new)) == digest(SOURCE)


def _all_aligned(numbers):
    return 16, 16, 16


def test_other_alignment_classes_change_every_family_of_ours(monkeypatch):
    before = families.family_digests()
    monkeypatch.setattr(_all_aligned, "__module__", call.__name__)
    monkeypatch.setattr(call, "_alignment_classes", _all_aligned)
    assert dict(families.family_digests().items() & before.items()).keys() == {"vendor"}


def test_a_constant_that_only_a_method_reads_counts(monkeypatch):
    before = families.family_digests()["tiled"]
    monkeypatch.setattr(launch, "_NEAR_ROWS", 1)
    assert families.family_digests()["tiled"] != before


def test_the_digest_reaches_a_gluon_kernel(monkeypatch):
    from gemmpick.kernels.dense.device import warp_specialised

    before = families.family_digests()["warp_specialised"]
    monkeypatch.setattr(warp_specialised, "release", warp_specialised.advanced)
    assert families.family_digests()["warp_specialised"] != before


def test_a_triton_without_gluon_changes_only_that_digest(monkeypatch):
    before = families.family_digests()
    monkeypatch.setitem(sys.modules, "gemmpick.kernels.dense.device.warp_specialised", None)
    assert dict(families.family_digests().items() - before.items()).keys() == {"warp_specialised"}


def test_timings_of_the_first_release_are_not_taken_again(tmp_path):
    """Its digests were of less of the code."""
    copy = shutil.copy(dataset.BUNDLED.with_name("h200_audit.parquet"), tmp_path / "old.parquet")
    old, jobs = dataset.load([copy]), []
    assert old.code["tiled"] == "1a99687fe4466a08"
    space = [each for each in families.space() if each.name in old.instances]
    collect(ReplaySource(old), dict.fromkeys(old.problems, 1), space, copy, 0, jobs.extend)
    assert jobs == [] and dataset.load([copy]).digest() == old.digest()
