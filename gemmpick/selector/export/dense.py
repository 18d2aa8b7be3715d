"""What an export needs to know of dense GEMM's problems."""

from collections.abc import Sequence
from itertools import product

from gemmpick.core.dtypes import FULL_ALIGNMENT, ITEM_BYTES
from gemmpick.core.formulas import Formula, divisor, least, where
from gemmpick.core.problem import LAYOUTS, Problem, default_variant
from gemmpick.core.quantities import Form
from gemmpick.core.steps import PROBLEM
from gemmpick.selector.export.program import Program
from gemmpick.selector.stored_winners import code_of, form_code

_SIZES = "m", "n", "k", "batch"


class DenseProblems:
    template, source = "dense", PROBLEM
    given: Sequence[str] = (*_SIZES, *Form._fields, "layout_code", "out_code")
    kinds = tuple((layout, dtype) for dtype, layout in product(ITEM_BYTES, LAYOUTS))

    def define_inputs(self, program: Program) -> list[int]:
        """Gives the slots of the problem's `identity`."""
        program.inputs = {(PROBLEM, name): f"shared[{at}]" for at, name in enumerate(self.given)}
        derived = _quantities()
        for name, slot in zip(derived, program.slots(list(derived.values())), strict=True):
            program.inputs[PROBLEM, name] = f"shared[{slot}]"
        code = code_of(
            _inputs("layout_code", "dtype_code", "out_code", "scale"),
            _inputs("bias", "fast_accum", "tf32", "preshuffled"),
            _inputs("start_a", "start_b", "start_c"),
        )
        return program.slots([*_inputs(*_SIZES), code])

    def identity(self, problem: Problem) -> tuple[float, ...]:
        """Numbers that are equal only for equal problems."""
        return *problem.sizes, form_code(problem)


def dtypes() -> list[tuple[str, int, str, str]]:
    """Each dtype's name, size, default scale mode and default output dtype."""
    defaults = map(default_variant, ITEM_BYTES)
    return [
        (name, size, default.scale, default.out_dtype or name)
        for (name, size), default in zip(ITEM_BYTES.items(), defaults, strict=True)
    ]


def _inputs(*names: str) -> list[Formula]:
    return [Formula(PROBLEM, name) for name in names]


def _quantities() -> dict[str, Formula]:
    """Those that `gemmpick.core.quantities.quantity_values` derives from the sizes and the form."""
    m, n, k, batch, item_bytes, out_bytes = _inputs(*_SIZES, "item_bytes", "out_bytes")
    a_by_rows, b_by_rows = _inputs("a_by_rows", "b_by_rows")
    row_bytes = (
        where(a_by_rows, k, m) * item_bytes,
        where(b_by_rows, n, k) * item_bytes,
        n * out_bytes,
    )
    found = {"outputs": least(batch * m * n, 2**62)}
    for side, row in zip("abc", row_bytes, strict=True):
        packed = least(divisor(row + FULL_ALIGNMENT), FULL_ALIGNMENT)  # an empty row is aligned
        given = Formula(PROBLEM, f"given_{side}")
        found[f"start_{side}"] = where(given, given, packed)
        found[f"vector_{side}"] = least(found[f"start_{side}"], packed)
    for name in ("start", "vector"):
        found[f"{name}_inputs"] = least(found[f"{name}_a"], found[f"{name}_b"])
    return found
