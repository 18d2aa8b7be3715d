import ast
import ctypes
import inspect
import itertools
import platform

import pytest

from gemmpick.core.quantities import Form, Quantities, form_of, quantity_values
from gemmpick.selector import Selector, cards
from gemmpick.selector.export import c_header
from gemmpick.selector.export.translate import PRELUDE, c_function
from gemmpick.selector.features import NAMES, problem_features, trait_features

# Where the processor has fused multiply-add, these let the compiler use it.
FUSING = ["-O2", "-ffp-contract=fast", *["-march=native"] * (platform.machine() == "x86_64")]


def scaled(values: tuple[int, ...], factor: float, _unused: int) -> float:
    a, b, _ignored = values
    return factor * a + b


def whole_subset(values: tuple[int, ...], unused: int) -> tuple[float, ...]:
    """A docstring."""
    a, b, _ignored = values
    double = a / 7
    double = double * 0.1 + b * 0.3
    return (
        a // b, a % b, -a >> 1, (b & 7) << 2, a | b, a - b, double, int(double), float(a) / b,
        min(a, b), max(double, 0.5), a or b, a and b, a < 0 or b < 0 or a == b, not a,
        2.0**3 if a >= double else 1e300, scaled(values, double, b),
    )  # fmt: skip


def calls_abs(a: int):
    return (abs(a),)


def mixes_types(a: int):
    return (a if a else 0.5,)


def changes_type(a: int):
    a = a / 2
    return (a,)


def floors_a_float(a: int):
    return (1.5 // a,)


def chains(a: int):
    return (0 < a < 9,)


def uses_a_global(a: int):
    return (a * FUSING,)


def passes_an_int_as_a_float(values: tuple[int, ...]):
    return (scaled(values, 1, 1),)


def returns_an_int_as_a_float(a: int) -> float:
    return a


def adds_to_a_tuple(values: tuple[int, ...]):
    return (values + 1,)


@pytest.fixture
def translated(compiled):
    def build(code, call, count):
        source = f"#include <stdint.h>\n{code}void run(const int64_t *in, double *out) {{{call};}}"
        run = ctypes.CDLL(compiled(source, "gcc", "-shared", "-fPIC", *FUSING)).run

        def results(*values):
            out = (ctypes.c_double * count)()
            run((ctypes.c_int64 * len(values))(*values), out)
            return tuple(out)

        return results

    return build


def test_every_construct_means_the_same_in_c(translated):
    code = PRELUDE + c_function(scaled) + c_function(whole_subset)
    in_c = translated(code, "gemmpick_whole_subset(in, 0, out)", 17)
    for a, b in itertools.product(range(-20, 21), (-9, -2, 1, 3, 2**40)):
        assert in_c(a, b, 0) == whole_subset((a, b, 0), 0)


def test_features_agree_to_the_bit(translated, requests, small_file):
    card = cards.named("H100 PCIe")
    call = f"gemmpick_features(in, in + {len(Quantities._fields)}, out)"
    in_c = translated(c_header(Selector(small_file).tables, card), call, len(NAMES))
    for _, problem in requests:
        form = form_of(problem)
        numbers = quantity_values(*problem[:4], form)
        assert in_c(*numbers, *form) == problem_features(problem, card), problem


@pytest.mark.parametrize(
    "function",
    [
        *(calls_abs, mixes_types, changes_type, floors_a_float, chains, uses_a_global),
        *(passes_an_int_as_a_float, returns_an_int_as_a_float, adds_to_a_tuple),
    ],
)
def test_what_could_differ_in_c_is_refused(function):
    with pytest.raises(SyntaxError, match="cannot translate"):
        c_function(function)


@pytest.mark.parametrize("function", [quantity_values, trait_features])
def test_tuples_are_unpacked_under_their_fields_names(function):
    fields = {"form": Form._fields, "numbers": Quantities._fields}
    unpacked = {
        node.value.id: tuple(name.id.lstrip("_") for name in node.targets[0].elts)
        for node in ast.walk(ast.parse(inspect.getsource(function)))
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Tuple)
    }
    assert unpacked
    assert unpacked.items() <= fields.items()
