import importlib.util
import json
import math
import sys
from itertools import count
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from gemmpick import dataset
from gemmpick.collect.collector import collect
from gemmpick.kernels import OPERATIONS, operation_named
from gemmpick.kernels.backends import launch
from gemmpick.kernels.common import call, gemm, split
from gemmpick.kernels.dense.space import SPACE
from gemmpick.kernels.digest import digest_of
from gemmpick.selector import installed
from gemmpick.selector.cards import H100
from tests.collect.replay import ReplaySource
from tests.kinds import thinned
from tests.programs import report_of

SOURCE = """
from functools import cache, partial
import triton
import triton.language as tl

ROWS, COLUMNS = 2, 8
WARPS = {"small": 1, "large": 4}
WIDTH, KIND = tl.constexpr(64), tl.float32

@triton.jit
def padded(x, y):
    return x - y + 100

def scaled(factor, x):
    return factor * x

@cache
def remembered(x):
    return x - 200

STEPS = (partial(scaled, 300),)

def unused():
    return 500

def kernel(x):
    return ROWS / COLUMNS, WARPS[x], padded(x, 1), remembered(x), STEPS[0](x), WIDTH, KIND, tl.exp
"""


@pytest.fixture
def digest(tmp_path):
    numbers = count()

    def of(source):
        (path := tmp_path / f"{(number := next(numbers))}.py").write_text(source)
        spec = importlib.util.spec_from_file_location(f"gemmpick.kernels.moved{number}", path)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return digest_of([module.kernel])

    return of


def every_digest():
    return {name: operation_named(name).space.digests() for name in OPERATIONS}


def changed_since(before):
    return dict(SPACE.digests().items() - before.items()).keys()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("= 2, 8", "= 8, 2"),
        ('1, "large": 4', '4, "large": 1'),
        ("(64)", "(32)"),
        ("float32", "float16"),
        ("+ 100", "* 100"),
        ("x - y", "y - x"),
        ("200", "201"),
        ("300", "301"),
        ("factor * x", "factor + x"),
        ("tl.exp", "tl.log"),
    ],
)
def test_a_digest_follows_all_that_a_kernel_reaches(digest, old, new):
    assert digest(SOURCE.replace(old, new)) != digest(SOURCE)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("padded(x, y):\n", 'padded( x: int, y ):  # why\n    """What."""\n'),
        ("500", "501"),
        ("padded", "widened"),
        ("factor", "weight"),
        ("ROWS", "HEIGHT"),
    ],
)
def test_a_digest_ignores_looks_names_and_code_that_is_not_reached(digest, old, new):
    assert old in SOURCE and digest(SOURCE.replace(old, new)) == digest(SOURCE)


@pytest.mark.parametrize(
    ("module", "name", "value", "changed", "kept"),
    [
        (call, "_alignment_classes", lambda numbers: (16, 16, 16), "gemv", "vendor"),
        (launch, "_NEAR_ROWS", 2**40, "tiled", "vendor"),
        (split, "_LOADS", 8, "repacked", "simt"),
        (gemm, "_nearest_tf32", gemm.steps_of, "tiled", "persistent_tma"),
    ],
)
def test_a_change_of_plan_or_kernel_counts(monkeypatch, module, name, value, changed, kept):
    before = SPACE.digests()
    monkeypatch.setattr(module, name, value)
    assert {changed, kept} & changed_since(before) == {changed}


def test_host_code_that_makes_the_same_plans_changes_nothing(monkeypatch):
    before = SPACE.digests()
    monkeypatch.setattr(split, "ceil_div", lambda value, by: (value + by - 1) // by)
    monkeypatch.setitem(SPACE.families, "tma", SPACE.families["tma"]._replace(instances=[]))
    assert not changed_since(before)


def test_the_digest_reaches_a_gluon_kernel(monkeypatch):
    from gemmpick.kernels.dense import gluon_gemm

    before = SPACE.digests()
    monkeypatch.setattr(gluon_gemm, "release", gluon_gemm.advanced)
    assert changed_since(before) == {"warp_specialised"}


def test_a_triton_without_gluon_changes_only_those_digests(monkeypatch):
    before = every_digest()
    folders = "grouped.device", "grouped_gradient"
    for module in ("dense.gluon_gemm", *(f"{each}.warp_specialised" for each in folders)):
        monkeypatch.setitem(sys.modules, f"gemmpick.kernels.{module}", None)
    for name, digests in every_digest().items():
        changed = dict(digests.items() - before[name].items()).keys()
        assert changed == {family for family in digests if family.endswith("warp_specialised")}


@pytest.mark.parametrize("name", OPERATIONS)
def test_a_familys_examples_launch_every_kernel_that_its_instances_do(name):
    operation = operation_named(name)
    space, problems = operation.space, operation.sample(60, 0, operation.dtypes)

    def kernels(family, every, problems):
        plans = (family.plan(x, space.call(y, None), H100) for x in every for y in problems)
        return {binary[:2] for plan in plans for binary in plan.binaries(H100)}

    for family in space.families.values():
        covered = kernels(family, family.examples, space.examples)
        for instance in thinned(family.instances, 20):
            legal = list(filter(instance.legality.admits, problems))
            assert kernels(family, [instance.params], legal) <= covered, instance


def test_the_interpreter_gives_the_digests_that_a_card_does():
    assert report_of("tests.kernels.test_digest") == every_digest()


@pytest.mark.parametrize("name", OPERATIONS)
def test_the_shipped_selectors_and_timings_are_of_this_code(name):
    """After a change of kernel or plan, time the family again, and train the selectors again."""
    own, below = operation_named(name).space.digests().items(), "" if name == "dense" else name
    selectors = list(Path(installed.SHIPPED_FOLDER, below).glob("*.json"))
    datasets = list((dataset.BUNDLED.parent / below).glob("*.parquet"))
    assert selectors and datasets
    for path in selectors:
        stored = json.loads(path.read_text())["about"]["family_digests"]
        assert stored and stored.items() <= own, path
    for path in datasets:
        stored = pq.read_table(path, columns=["digest"])["digest"].unique().to_pylist()
        assert set(stored) <= {digest for _, digest in own}, path


def test_timings_of_the_kernels_that_truncated_tf32_open_whole_and_are_taken_again(tmp_path):
    now = dataset.load([dataset.BUNDLED.with_name("h200_audit.parquet")])
    problem = next(each for each in now.problems if each.variant.tf32)
    [sweep] = [each for each in now.sweeps() if each.problem == problem]
    # The digests that those kernels had, and that of torch's, which has not changed.
    rows = [
        x._replace(digest="e3b0c44298fc1c14" if x.instance == "torch" else "1a99687fe4466a08")
        for x in sweep.measurements
    ]
    setup, instances = dataset.Setup(now.gpu, now.versions, now.method), now.instances.values()
    old = dataset.Dataset.from_sweeps(setup, instances, [sweep._replace(measurements=tuple(rows))])
    dataset.save(old, path := tmp_path / "old.parquet")
    assert len(dataset.load([path]).rows) == len(rows)
    timed, jobs = [now.instances[each.instance] for each in rows], []
    collect(ReplaySource(now), {problem: 1}, timed, path, math.inf, jobs.extend)
    assert {each.name for each in timed} - {"torch"} <= {x.name for x in jobs[0].instances}
    assert dataset.load([path]).code["tiled"] == SPACE.digests()["tiled"]


if __name__ == "__main__":
    print(json.dumps(every_digest()))
