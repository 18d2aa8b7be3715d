"""Time a pick in Python and in C, a fresh process's first pick, and --help.

python benchmarks/pick_speed.py [SELECTOR]
"""

import argparse
import operator
import os
import pkgutil
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from gemmpick import selector
from gemmpick.cli import commands
from gemmpick.core.problem import Problem
from gemmpick.selector.export import c_header, python_module
from gemmpick.selector.installed import INSTALLED, SHIPPED_FOLDER

ROUNDS = 9
HELP_ROUNDS = 3
SHAPES = 200
COMPARED_ROUNDS = 10
SHAPES_IN_EXPORTED_PYTHON = 200

FIRST_PICK = """
import sys, time
before, start = set(sys.modules), time.perf_counter()
from gemmpick import selector
(selector.load(sys.argv[1]) if sys.argv[1:] else selector).pick(16, 4096, 4096)
elapsed = time.perf_counter() - start
loaded = {name.partition(".")[0] for name in set(sys.modules) - before}
assert loaded - sys.stdlib_module_names <= {"gemmpick", "numpy"}, loaded
print(elapsed)
"""

# Times its first SHAPES shapes in each round, and then prints the pick for each of the rest.
C_LOOP = r"""
#include <inttypes.h>
#include <stdio.h>
#include <time.h>
#include "selector.h"
static int64_t shapes[SHAPES][3];
static const char *volatile layout = "rc", *volatile dtype = "bfloat16", *volatile picked;
int main(void) {
    for (int i = 0; i < 3 * SHAPES; i++)
        if (scanf("%" SCNd64, &shapes[i / 3][i % 3]) != 1) return 1;
    for (int round = 0; round < ROUNDS; round++) {
        struct timespec start, end;
        clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &start);
        for (int i = 0; i < SHAPES; i++)
            picked = gemmpick_pick(shapes[i][0], shapes[i][1], shapes[i][2], layout, dtype, 1, 0);
        clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &end);
        printf("%.9f\n", end.tv_sec - start.tv_sec + (end.tv_nsec - start.tv_nsec) * 1e-9);
    }
    for (int64_t m, n, k; scanf("%" SCNd64 "%" SCNd64 "%" SCNd64, &m, &n, &k) == 3;)
        puts(gemmpick_pick(m, n, k, layout, dtype, 1, 0));
}
"""


def new_shapes(rng):
    """Log-uniform sizes. Half of the shapes have N and K in multiples of 64, as in models."""
    shapes = []
    for _ in range(SHAPES):
        m, n, k = (round(2 ** rng.uniform(0, 17)) for _ in range(3))
        shapes.append((m, n + -n % 64, k + -k % 64) if rng.random() < 0.5 else (m, n, k))
    return shapes


def python_us(picker):
    """Medians over rounds of a pick's mean processor time: on new shapes, and on shapes seen."""

    def mean_us(shapes):
        start = time.process_time()
        for m, n, k in shapes:
            picker.pick(m, n, k)
        return (time.process_time() - start) / len(shapes) * 1e6

    rng, asked = random.Random(0), set()
    unseen, seen = [], []
    for _ in range(ROUNDS):
        shapes = [shape for shape in dict.fromkeys(new_shapes(rng)) if shape not in asked]
        asked.update(shapes)
        unseen.append(mean_us(shapes))
        seen.append(mean_us(shapes * 100))
    return statistics.median(unseen), statistics.median(seen)


def with_baseline_us(serving, card):
    """The median for a ranking as the runtime asks for it, where the most instances are legal."""
    rng, times = random.Random(0), []
    for _ in range(SHAPES):
        problem = Problem(*(64 * rng.randrange(8, 64) for _ in "mnk"))
        legal = serving.ranking(problem, card)
        baseline = next((each for each in legal if each.family == "cublaslt"), None)
        start = time.process_time()
        serving.ranking(problem, card, 3, baseline)
        times.append(time.process_time() - start)
    return statistics.median(times) * 1e6


@contextmanager
def with_bytecode():
    """An environment with bytecode on disk, as pip leaves it. A first run must write it."""
    with tempfile.TemporaryDirectory() as folder:
        yield os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": folder}


def first_pick_ms(path):
    with with_bytecode() as env:
        command = [sys.executable, "-c", FIRST_PICK, *filter(None, [path])]
        seconds = [float(subprocess.check_output(command, env=env)) for _ in range(ROUNDS + 1)]
    return statistics.median(seconds[1:]) * 1e3


def slowest_help_s():
    """Of `gemmpick --help` and each command's, from the start of the process to its end."""

    def seconds(words):
        start = time.perf_counter()
        subprocess.check_output([sys.executable, "-m", "gemmpick", *words, "--help"], env=env)
        return time.perf_counter() - start

    asked = [[], *([module.name] for module in pkgutil.iter_modules(commands.__path__))]
    with with_bytecode() as env:
        rounds = [list(map(seconds, asked)) for _ in range(HELP_ROUNDS + 1)]
    return max(map(statistics.median, zip(*rounds[1:], strict=True)))


def in_c(header, shapes):
    """The median microseconds of a pick, and the picks for `shapes`."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "selector.h").write_text(header)
        (folder / "loop.c").write_text(C_LOOP)
        sizes = [f"-DSHAPES={SHAPES}", f"-DROUNDS={ROUNDS}"]
        subprocess.run(["gcc", "-O2", *sizes, "loop.c", "-o", "loop"], cwd=folder, check=True)
        text = " ".join(str(x) for shape in new_shapes(random.Random(0)) + shapes for x in shape)
        lines = subprocess.check_output([folder / "loop"], input=text, text=True).splitlines()
    return statistics.median(map(float, lines[:ROUNDS])) / SHAPES * 1e6, lines[ROUNDS:]


def in_exported_python(source, shapes):
    """The mean milliseconds of a pick, and the picks."""
    module = {}
    exec(source, module)
    start = time.process_time()
    names = [module["pick"](*shape) for shape in shapes]
    return (time.process_time() - start) / len(shapes) * 1e3, names


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("selector", nargs="?", help="a selector file; default: the shipped one")
    path = parser.parse_args().selector
    picker = selector.load(path) if path else selector
    serving, card = (picker if path else INSTALLED).matching(None)
    file = serving.file
    files = [Path(path)] if path else Path(SHIPPED_FOLDER).glob("*.json")
    unseen, seen = python_us(picker)
    rows = [
        ("pick, new shape", unseen, 2000, "us"),
        ("ranking with a baseline", with_baseline_us(serving, card), 2000, "us"),
        ("pick, shape seen before", seen, 1, "us"),
        ("import and first pick", first_pick_ms(path), 250, "ms"),
        ("selector file", max(each.stat().st_size for each in files) / 1e6, 3, "MB"),
        ("slowest --help", slowest_help_s(), 0.3, "s"),
    ]
    rng, found = random.Random(1), {}
    shapes = [shape for _ in range(COMPARED_ROUNDS) for shape in new_shapes(rng)]
    expected = [picker.pick(*shape).name for shape in shapes]
    few = shapes[:SHAPES_IN_EXPORTED_PYTHON]
    exported_ms, found["Python"] = in_exported_python(python_module(file, card), few)
    if shutil.which("gcc"):
        c_us, found["C"] = in_c(c_header(file, card), shapes)
        rows.append(("C pick", c_us, 500, "us"))
    else:
        print("The C pick is not timed: there is no gcc.")
    for language, names in found.items():
        share = 100 * statistics.mean(map(operator.ne, names, expected))
        rows.append((f"{language} export differs", share, 0.1, f"% of {len(names):,}"))
    print(f"{card.name}: {len(file.instances)} instances")
    for name, value, target, unit in rows:
        print(f"{name:<24}{value:8.3f} {unit}  (target: {target}{', missed' * (value > target)})")
    print(f"{'Python export, new shape':<24}{exported_ms:8.3f} ms")


if __name__ == "__main__":
    main()
