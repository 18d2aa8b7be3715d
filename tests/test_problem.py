import pickle
import typing
from typing import NamedTuple

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gemmpick.core.dtypes import ITEM_BYTES
from gemmpick.core.instance import Instance
from gemmpick.core.legality import Legality
from gemmpick.core.problem import LAYOUTS, MAX_SIZE, Problem, Variant
from gemmpick.core.quantities import Form, form_of, quantities
from gemmpick.selector import cards

sizes = st.integers(0, 300) | st.integers(0, MAX_SIZE)
dtypes = st.sampled_from(list(ITEM_BYTES))
problems = st.builds(
    Problem.checked,
    *[sizes] * 4,
    st.sampled_from(LAYOUTS),
    dtypes,
    st.booleans(),
    st.none() | st.tuples(*[st.integers(1, 64)] * 3),
    dtypes.map(lambda name: Variant(out_dtype=name)),
)


@given(problems)
def test_quantities_agree_with_the_problems_own_alignment(problem):
    numbers, packed = quantities(problem), problem.packed_alignment
    starts = problem.alignment or packed
    vectors = tuple(map(min, starts, packed))
    assert (numbers.start_a, numbers.start_b, numbers.start_c) == starts
    assert (numbers.vector_a, numbers.vector_b, numbers.vector_c) == vectors
    assert (numbers.start_inputs, numbers.vector_inputs) == (min(starts[:2]), min(vectors[:2]))


@given(problems)
def test_outputs_are_exact_wherever_a_card_could_hold_them(problem):
    exact = problem.batch * problem.m * problem.n
    assert min(quantities(problem).outputs, 2**53) == min(exact, 2**53)


def test_form_and_quantities_hold_the_variant():
    variant = Variant("row", "float32", fast_accum=True, preshuffled=True)
    problem = Problem.checked(3, 5, 7, 2, "cr", "float8_e4m3fn", True, (32, 4, 2), variant)
    assert Form(*form_of(problem)) == (0, 1, 4, 1, 4, 1, 16, 4, 2, 2, 1, 0, 1)
    assert quantities(problem) == (3, 5, 7, 2, 30, 1, 16, 4, 2, 4, 1, 1, 2, 1, 4, 2, 1, 0, 1)


def test_equal_problems_are_spelled_equally():
    spelled_out = Problem.checked(
        8, 8, 8, 1, "rc", "torch.float16", 0, [256, 16, 48], Variant(out_dtype="float16")
    )
    assert spelled_out == Problem(8, 8, 8, dtype="float16")


@pytest.mark.parametrize("size", [-1, 1.0, True, "8", MAX_SIZE + 1])
def test_a_wrong_size_is_named(size):
    with pytest.raises((TypeError, ValueError), match=f"k must .*{size}"):
        Problem.checked(1, 1, size)


def test_bounds_include_both_ends():
    legality = Legality((("rc", "bfloat16"),), (("m", 2, 4),))
    assert [m for m in range(7) if legality.admits(Problem(m, 1, 1))] == [2, 3, 4]
    assert not legality.admits(Problem(3, 1, 1, layout="rr"))


def test_an_instance_survives_json_and_its_identity_leaves_legality_out():
    instance = Instance("a", "tiled", (("block_m", 64),), Legality(None, (("k", 1, 9),), 90, 1024))
    assert tuple(Instance.from_json(instance.to_json())) == tuple(instance)
    assert len({instance, instance._replace(legality=Legality())}) == 1


@pytest.mark.parametrize("base", [NamedTuple, typing.NamedTuple], ids=["stand-in", "typing"])
def test_the_stand_in_for_named_tuple_acts_as_the_real_one(base):
    class Tile(base):
        """A docstring."""

        height: int
        width: int = 64

        @property
        def area(self):
            return self.height * self.width

    assert (Tile(2), Tile(2)._replace(width=3).area) == ((2, 64), 6)
    assert (repr(Tile(2)), Tile.__doc__) == ("Tile(height=2, width=64)", "A docstring.")
    assert (Tile.__bases__, Tile.__module__) == ((tuple,), __name__)
    assert typing.get_type_hints(Tile) == {"height": int, "width": int}
    with pytest.raises(AttributeError):
        Tile(2).depth = 1


def test_values_can_be_sent_to_another_process():
    values = Problem(1, 2, 3, variant=Variant(tf32=True)), Instance("a", "tiled")
    assert repr(pickle.loads(pickle.dumps(values))) == repr(values)


@pytest.mark.parametrize(
    ("card", "tf32", "published"),
    [("H100", False, 67), ("H100", True, 495), ("A100", False, 19.5), ("L40S", False, 91.6)],
)
def test_the_roofline_of_float32_has_the_rate_of_the_units_that_run_it(card, tf32, published):
    problem = Problem(8192, 8192, 8192, dtype="float32", variant=Variant(tf32=tf32))
    tflops = problem.flops / cards.named(card).roofline_us(problem) / 1e6
    assert tflops == pytest.approx(published, rel=0.1)
