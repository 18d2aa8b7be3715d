import subprocess
import sys

import pytest

from benchmarks import suites
from gemmpick.workloads import read_workload


def written(folder, *names):
    path = folder / "suites.csv"
    path.write_bytes(subprocess.check_output([sys.executable, suites.__file__, *names]))
    return read_workload([path]).counts


@pytest.mark.parametrize("name", suites.SUITES)
def test_a_suite_reads_back_as_the_problems_that_were_timed(name, tmp_path):
    timed = {row["problem"]: row["count"] for row in suites.results(name)}
    assert {str(problem): count for problem, count in written(tmp_path, name).items()} == timed


def test_with_no_name_all_four_are_written(tmp_path):
    timed = {row["problem"] for name in suites.SUITES for row in suites.results(name)}
    assert set(map(str, written(tmp_path))) == timed
