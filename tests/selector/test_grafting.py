import pytest

from gemmpick.problem import VENDOR, Instance, Legality, Problem
from gemmpick.selector.cards import H100
from gemmpick.selector.file import SelectorFile, Tree
from gemmpick.selector.grafting import grafted, with_winners
from gemmpick.selector.installed import VENDOR_ONLY
from gemmpick.selector.picking import Selector

KINDS = tuple((layout, dtype) for layout in ("rc", "rr") for dtype in ("bfloat16", "float16"))
SMALL, LARGE, ODD = (Instance(name, "tiled", (), Legality(KINDS)) for name in ("s", "l", "o"))


def by_size(name, below, above):
    tree = Tree((0,), (64.5,), (~0,), (~1,), (name,))
    return SelectorFile(H100, (VENDOR, below, above), tree, ((1, 0), (2, 0)), (0, 1, 2), {})


def pick_of(file):
    selector = Selector(SelectorFile.from_json(file.to_json()))
    return lambda problem: selector.ranking(problem)[0]


def around(problem):
    sizes = ("m", "n", "k", "batch")
    yield from (problem._replace(**{s: getattr(problem, s) + d}) for s in sizes for d in (-1, 1))
    yield from (problem._replace(layout="rr"), problem._replace(dtype="float16"))
    yield from (problem._replace(bias=True), problem.aligned((2, 16, 16)))


@pytest.mark.parametrize("base", [by_size("m", SMALL, LARGE), VENDOR_ONLY])
def test_winners_hold_for_exactly_their_problems(base):
    winners = {Problem(m, n, 64, 2): ODD for m in (8, 9, 64, 4096) for n in (16, 1024)}
    winners[Problem(8, 16, 64, 2, bias=True)] = VENDOR
    winners[Problem(10, 16, 64, 2)] = LARGE
    before, after = pick_of(base), pick_of(with_winners(base, winners))
    for problem in (each for known in winners for each in (known, *around(known))):
        assert after(problem) == winners.get(problem, before(problem))


def test_no_winners_change_no_pick(large_file, requests):
    before = Selector(large_file)
    after = Selector(SelectorFile.from_json(with_winners(large_file, {}).to_json()))
    for _, problem in requests[:500]:
        assert after.ranking(problem) == before.ranking(problem)


@pytest.mark.parametrize("rest", [by_size("n", LARGE, ODD), VENDOR_ONLY])
def test_a_graft_changes_only_its_layouts_and_dtypes(rest):
    new, tuned = by_size("m", SMALL, LARGE), {("rc", "bfloat16"), ("rr", "float16")}
    joined = pick_of(grafted(new, tuned, rest))
    for layout, dtype in (*KINDS, ("cc", "bfloat16"), ("rc", "float32")):
        expected = pick_of(new if (layout, dtype) in tuned else rest)
        for m, n in ((8, 8), (8, 128), (128, 8)):
            problem = Problem(m, n, 64, 1, layout, dtype)
            assert joined(problem) == expected(problem)
