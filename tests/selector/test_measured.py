import pytest

from gemmpick.core.instance import VENDOR, Instance
from gemmpick.core.legality import Legality
from gemmpick.core.problem import Problem, Variant
from gemmpick.selector.cards import H100
from gemmpick.selector.file import SelectorFile, Tree
from gemmpick.selector.installed import VENDOR_ONLY
from gemmpick.selector.measured import with_winners
from gemmpick.selector.picking import Selector

KINDS = tuple((layout, dtype) for layout in ("rc", "rr") for dtype in ("bfloat16", "float16"))
SMALL, LARGE, ODD = (Instance(name, "tiled", (), Legality(KINDS)) for name in ("s", "l", "o"))


def by_size(name, below, above):
    tree = Tree.of_dense((0,), (64.5,), (~0,), (~1,), names=(name,))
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


def test_problems_that_differ_only_in_their_output_type_each_keep_their_winner():
    outputs = {"float16": SMALL, "float32": LARGE, "int8": ODD, "float8_e5m2": SMALL}
    winners = {Problem(8, 8, 8, variant=Variant(out_dtype=o)): w for o, w in outputs.items()}
    winners[Problem(8, 8, 8)] = ODD
    selector = Selector(SelectorFile.from_json(with_winners(VENDOR_ONLY, winners).to_json()))
    assert selector.measured == winners
    assert {o: selector.pick(8, 8, 8, out_dtype=o) for o in outputs} == outputs
    assert selector.pick(8, 8, 8) == ODD


def test_a_winner_is_passed_over_on_a_card_that_cannot_run_it():
    wide = Instance("wide", "tiled", (), Legality(shared_bytes=200_000))
    selector = Selector(with_winners(VENDOR_ONLY, {Problem(8, 8, 8): wide}))
    assert selector.ranking(Problem(8, 8, 8)) == [wide, VENDOR]
    assert selector.ranking(Problem(8, 8, 8), H100._replace(shared_bytes=100_000)) == [VENDOR]


def test_the_nearest_winner_is_by_ratio_and_prefers_the_same_form():
    winners = {Problem(16, 64, 64): SMALL, Problem(1024, 64, 64): LARGE}
    winners[Problem(128, 64, 64, bias=True)] = ODD
    pick = pick_of(with_winners(VENDOR_ONLY, winners)._replace(nearest=True))
    assert [pick(Problem(m, 64, 64)) for m in (0, 120, 136, 10**6)] == [SMALL, SMALL, LARGE, LARGE]
    assert pick(Problem(32, 64, 64, bias=True)) == ODD
    assert pick(Problem(16, 64, 64, layout="rr")) == VENDOR  # no winner is known to run there
