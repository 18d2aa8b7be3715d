from types import SimpleNamespace

import pytest

from gemmpick.bench.picking import first_that_runs
from gemmpick.bench.running import BenchScope, bench
from gemmpick.collect.collector import contenders
from gemmpick.core.instance import VENDOR
from gemmpick.core.problem import Problem
from gemmpick.kernels.dense.space import SPACE
from gemmpick.selector import Selector
from gemmpick.selector.cards import H100
from gemmpick.selector.file import SelectorFile
from tests.collect.faults import GOOD
from tests.collect.made_up import MadeUpCard

pytestmark = pytest.mark.usefixtures("library_is_available")
PROBLEM = Problem(600, 4096, 4096)
KERNELS = [x for x in SPACE.families["cublaslt"].instances if x.legality.admits(PROBLEM)][:6]
FILE = SelectorFile.plain(H100, (*KERNELS, GOOD, VENDOR), range(8))


def picked(file, lacking=(), baseline=None):
    library = SimpleNamespace(
        baseline=lambda problem: baseline, library_has=lambda each, problem: each not in lacking
    )
    return first_that_runs(Selector(file), PROBLEM, H100, library)


@pytest.mark.parametrize("lacking", [0, 1, 5, 6])
def test_a_kernel_that_the_library_lacks_falls_to_the_next_pick(lacking):
    assert picked(FILE, KERNELS[:lacking]) == FILE.instances[lacking]


def test_the_selector_is_told_which_kernel_torch_would_run():
    torch_won = FILE._replace(measured={PROBLEM: FILE.instances.index(VENDOR)})
    assert (picked(torch_won), picked(torch_won, baseline=KERNELS[4])) == (VENDOR, KERNELS[4])


def test_tuned_is_the_best_of_the_small_families_and_the_600_likeliest():
    bench(card := MadeUpCard(), {PROBLEM: 1}, lambda *_: VENDOR, BenchScope(("exhaustive",)))
    timed = card.jobs[0].instances
    small = {each for each in contenders(PROBLEM, SPACE.instances()) if not SPACE.is_sampled(each)}
    assert small <= set(timed) and len(timed) == len(small) + 600
