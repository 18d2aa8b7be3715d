import random
import shutil
import subprocess

import numpy as np
import pytest

from gemmpick.core.calculator import Calculator
from gemmpick.core.formulas import traced
from gemmpick.core.instance import VENDOR, Instance
from gemmpick.core.legality import Legality
from gemmpick.core.problem import LAYOUTS, MAX_SIZE, Problem
from gemmpick.core.problem_features import dense_features
from gemmpick.selector import load
from gemmpick.selector.cards import H100
from gemmpick.selector.file import SelectorFile, Tree
from gemmpick.selector.installed import SHIPPED_FOLDER
from gemmpick.selector.picking import unsized_problem
from gemmpick.tune.candidate import overlaid

DTYPES = ("bfloat16", "float16", "float32", "float8_e4m3fn")
BOUNDS = (
    ("m", 1, 64), ("k", 512, MAX_SIZE), ("batch", 1, 1), ("outputs", 0, 2**31 - 1),
    ("outputs", 1, 2**120), ("bias", 0, 0), ("start_inputs", 16, 16), ("vector_c", 16, 16),
    ("vector_a", 4, 16), ("out_bytes", 2, 2), ("scale", 0, 1), ("fast_accum", 0, 0),
    ("tf32", 0, 0), ("preshuffled", 0, 0), ("k%64", 0, 0), ("m*batch/n", 0, 2),
)  # fmt: skip


NAMES = tuple(dense_features())
STEPS, PLACES = traced(list(dense_features().values()))
CALCULATOR = Calculator(STEPS, PLACES)


def problem_features(problem, gpu):
    return CALCULATOR.of_pairs([problem], gpu, np.zeros(1, int), {})[:, 0].tolist()


@pytest.fixture
def named_features():
    """As training computes them."""
    return lambda problem, gpu: dict(zip(NAMES, problem_features(problem, gpu), strict=True))


def random_size(rng):
    if rng.random() < 0.1:
        return rng.choice([0, 1, 2**22, 2**31, MAX_SIZE - 1, MAX_SIZE, rng.randrange(MAX_SIZE)])
    size = round(2 ** rng.uniform(0, 17))
    return size + -size % rng.choice([1, 8, 64])


def random_request(rng):
    """The arguments of one `pick`. Half give alignment and variant too."""
    request = {side: random_size(rng) for side in "mnk"} | {
        "layout": rng.choice(LAYOUTS),
        "dtype": rng.choice(DTYPES),
        "batch": 1 if rng.random() < 0.7 else random_size(rng),
        "bias": rng.random() < 0.3,
    }
    if rng.random() < 0.5:
        return request
    return request | {
        "alignment": rng.choice([None, tuple(rng.choices([2, 4, 8, 16, 24, 256], k=3))]),
        "scale": rng.choice([None, "none", "tensor", "row"]),
        "out_dtype": rng.choice([None, "float16", "float32"]),
        **{flag: rng.random() < 0.3 for flag in ("fast_accum", "tf32", "preshuffled")},
    }


def problem_of(request):
    sizes = {name: request[name] for name in Problem._fields[:4]}
    options = {name: value for name, value in request.items() if name not in sizes}
    return unsized_problem(**options)._replace(**sizes)


def random_instance(rng, number):
    kinds = tuple((a, b) for a in LAYOUTS for b in DTYPES if rng.random() < 0.7)
    shared_bytes = rng.choice([16384, 98304, 196608, 524288])
    legality = Legality(kinds, tuple(rng.sample(BOUNDS, 3)), rng.choice([80, 90]), shared_bytes)
    return Instance(f"tile_{number}", "tiled", (("block_m", 16 << number % 5),), legality)


def random_tree(rng, leaves):
    """Its thresholds are features of real problems, so that the last bit of a feature matters."""
    samples = [problem_features(problem_of(random_request(rng)), H100) for _ in range(3 * leaves)]
    splits, groups, leaf_count = [], [samples], 0
    for group in groups:
        varied = [f for f in range(len(NAMES)) if len({row[f] for row in group}) > 1] or [0]
        feature = rng.choice(varied)
        values = sorted({row[feature] for row in group})
        threshold = float(values[(len(values) - 1) // 2])
        children = []
        for goes_left in (True, False):
            side = [row for row in group if (row[feature] <= threshold) == goes_left]
            if len(side) > 2 and len(groups) < leaves - 1:
                children.append(len(groups))
                groups.append(side)
            else:
                children.append(~leaf_count)
                leaf_count += 1
        splits.append((feature, threshold, *children))
    return Tree.of_dense(*zip(*splits, strict=True), names=NAMES)


def random_file(leaves=512, count=64):
    rng = random.Random(0)
    instances = (VENDOR, *(random_instance(rng, number) for number in range(1, count)))
    tree = random_tree(rng, leaves)
    rankings = tuple(tuple(rng.sample(range(count), 8)) for _ in range(len(tree.left) + 1))
    return SelectorFile(H100, instances, tree, rankings, tuple(reversed(range(count))), {})


@pytest.fixture(scope="session")
def large_file():
    return random_file()


@pytest.fixture(scope="session")
def pooled():
    """With enough of cuBLASLt's instances that the first trees have more than they screen."""
    from gemmpick.kernels.dense.space import SPACE
    from tests.selector.pooled import pooled_file

    instances = SPACE.instances()
    return pooled_file([x for at, x in enumerate(instances) if at % 5 == 0 or x == VENDOR])


@pytest.fixture(scope="session")
def requests():
    """10,000 seeded calls of `pick`, each with its problem."""
    rng = random.Random(1)
    return [(r, problem_of(r)) for r in (random_request(rng) for _ in range(10_000))]


@pytest.fixture
def small_file():
    """`skinny` leads up to M = 32. Above that `huge` does, but it fits no card, and then `tma`."""
    kinds = (("rc", "bfloat16"), ("rr", "bfloat16"), ("rc", "float16"))
    instances = (
        VENDOR,
        Instance("skinny", "swapped", (("block_m", 16),), Legality(kinds, (("m", 1, 64),), 80)),
        Instance("tma", "tma", (), Legality(kinds, (("vector_inputs", 16, 16),), 90, 196608)),
        Instance("huge", "tiled", (), Legality(kinds, (), 80, 524288)),
        Instance("plain", "tiled", (), Legality(kinds, (), 80, 65536)),
    )  # fmt: skip
    tree = Tree.of_dense((0,), (32.0,), (~0,), (~1,), names=("m",))
    return SelectorFile(H100, instances, tree, ((1, 0), (3, 2)), (4, 0, 1, 2, 3), {"seed": 0})


@pytest.fixture
def compiled(tmp_path):
    """Compile source text in the test's folder, with warnings as errors."""

    def build(source, compiler, *flags):
        if not shutil.which(compiler):
            pytest.skip(f"needs {compiler}")
        language = ["-xc++", "-std=c++11"] if compiler == "g++" else ["-xc", "-std=gnu99"]
        strict = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wconversion", "-Werror"]
        command = [compiler, *language, *strict, *flags, "-I.", "-o", "program", "-"]
        done = subprocess.run(command, input=source, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return tmp_path / "program"

    return build


@pytest.fixture(scope="session")
def two_cards():
    """What `tune` leaves on an H200 for bfloat16: other dtypes keep the H100's model."""
    h100, h200 = (load(f"{SHIPPED_FOLDER}/{card}.json").file for card in ("h100", "h200"))
    return overlaid(h100._replace(gpu=h200.gpu), h200, [(x, "bfloat16") for x in LAYOUTS])
