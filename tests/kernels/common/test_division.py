from hypothesis import example, given
from hypothesis import strategies as st

from gemmpick.kernels.common.division import reciprocal

LARGEST = 2**31 - 1


@given(st.integers(1, LARGEST), st.integers(0, LARGEST))
@example(1, LARGEST)
@example(2**30 + 1, LARGEST)
@example(LARGEST, LARGEST)
def test_a_reciprocal_is_exact_beside_every_multiple(divisor, value):
    shift, multiplier = divmod(reciprocal(divisor).value, 2**32)
    multiple = value - value % divisor
    for each in (value, multiple, max(0, multiple - 1)):
        assert each * multiplier >> shift == each // divisor
