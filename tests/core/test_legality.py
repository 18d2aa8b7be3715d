import pytest

from gemmpick.core.key import Key
from gemmpick.core.legality import Legality, unknown_quantities
from gemmpick.core.problem import Problem

KINDS_OF_PROBLEM = [lambda k: Problem(8, 64, k), lambda k: Key.checked({"m": 8, "n": 64, "k": k})]


@pytest.mark.parametrize("with_k", KINDS_OF_PROBLEM)
def test_a_bound_on_a_remainder_admits_only_multiples(with_k):
    legality = Legality(bounds=(("k%128", 0, 0),))
    assert [k for k in range(1, 400) if legality.admits(with_k(k))] == [128, 256, 384]


@pytest.mark.parametrize("with_k", KINDS_OF_PROBLEM)
def test_a_bound_on_a_ratio(with_k):
    legality = Legality(bounds=(("m*k/n", 2, 3),))
    assert [k for k in range(1, 100) if legality.admits(with_k(k))] == list(range(16, 25))


@pytest.mark.parametrize("with_k", KINDS_OF_PROBLEM)
def test_bounds_on_what_a_problem_lacks_are_found(with_k):
    names = "k%16", "m/n", "depth%16", "k%0", "k%x"
    legality = Legality(bounds=tuple((name, 0, 0) for name in names))
    assert unknown_quantities([legality], [with_k(1)]) == ["depth%16", "k%0", "k%x"]


def test_a_key_is_never_taken_for_dense_gemm():
    operations = [Key.checked({"operation": x}).operation for x in ("dense", "experts", 3)]
    assert (Problem(1, 1, 1).operation, operations) == ("dense", [None, "experts", None])


@pytest.mark.parametrize("with_k", KINDS_OF_PROBLEM)
def test_resizing_changes_only_the_named_sizes(with_k):
    assert with_k(1).resized(k=7) == with_k(7)
