import csv
import subprocess
import sys

from benchmarks import moe_suite
from gemmpick.experiments.api.inputs import counts_of
from gemmpick.kernels import shape_of


def test_the_layers_are_those_of_the_suite(shared):
    with (shared / "moe_layers.csv").open() as stream:
        listed = [tuple(map(int, row[1:])) for row in list(csv.reader(stream))[1:]]
    assert list(moe_suite.LAYERS.values()) == listed


def test_the_workloads_read_back_and_exclude_a_layers_gradients_too(tmp_path):
    path = tmp_path / "moe.csv"
    for operation in ("experts", "grouped_mm"):
        path.write_bytes(subprocess.check_output([sys.executable, moe_suite.__file__, operation]))
        assert len(counts := counts_of(path, operation=operation)) == 80
    gradient = moe_suite.GROUPED.problem(rows=3, groups=128, n=768, k=2048, layout="rr")
    assert shape_of(gradient) in set(map(shape_of, counts))
