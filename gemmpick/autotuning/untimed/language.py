"""What the operators and functions of Triton's language make of tiles, and what they cost."""

import ast
import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from gemmpick.autotuning.untimed import tiles
from gemmpick.autotuning.untimed.tiles import (
    FAR,
    FLOAT,
    INTEGER,
    TRUTH,
    Element,
    TileValue,
    as_tile,
)
from gemmpick.autotuning.untimed.work import ProgramWork

_ARITHMETIC: dict[Any, Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul,
    ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod,
    ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.BitXor: operator.xor,
    ast.LShift: lambda a, b: a << min(b, 64), ast.RShift: operator.rshift,
    ast.Pow: lambda a, b: a ** min(b, 64),
    "cdiv": lambda a, b: -(-a // b), "minimum": min, "maximum": max,
}  # fmt: skip
_COMPARISONS: dict[Any, Callable[..., Any]] = {
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le,
    ast.Gt: operator.gt, ast.GtE: operator.ge, ast.In: lambda a, b: a in b,
    ast.NotIn: lambda a, b: a not in b,
}  # fmt: skip
_REDUCTIONS = {"sum", "max", "min", "argmax", "argmin", "xor_sum", "reduce", "reduce_or"}
_SCANS = {"cumsum", "cumprod", "associative_scan", "sort", "flip", "softmax", "gather"}
_TRANSCENDENTAL = ("exp", "log", "sigmoid", "tanh", "sqrt", "sin", "cos", "erf", "pow", "rand")
_HINTS = {"multiple_of", "max_contiguous", "max_constancy", "constexpr", "advance", "int"}
_SYNONYMS = {
    "cast": "to", "view": "reshape", "permute": "trans", "make_tensor_descriptor": "make_block_ptr",
    "load_tensor_descriptor": "load", "store_tensor_descriptor": "store",
}  # fmt: skip


class TritonLanguage:
    """A method whose name starts with `tl_` stands for Triton's function of that name."""

    def __init__(self, work: ProgramWork, grid: Sequence[Any]) -> None:
        self._work, self._grid = work, [*grid, 1, 1, 1]

    def call(self, name: str, args: list[Any], options: dict[str, Any]) -> Any:
        if own := getattr(self, f"tl_{_SYNONYMS.get(name, name)}", None):
            return own(*args, **options)
        if name in _HINTS:
            return args[0]
        if name in _ARITHMETIC:
            return self.binary(name, *args[:2])
        if name in _REDUCTIONS:
            return self._reduced(*args[:2], **options)
        if name.startswith("atomic_"):
            self._work.add(atomic_elements=as_tile(args[0]).size)
            return self.tl_store(*args)
        result = self.elementwise(*args)
        if name in _SCANS:
            self._work.add(scanned=result.size, reductions=1)
        elif any(part in name for part in _TRANSCENDENTAL):
            self._work.add(transcendental=result.size)
        return result

    def elementwise(self, *values: Any, element: Element | None = None) -> TileValue:
        operands = list(map(as_tile, values))
        shape = tiles.broadcast(*(each.shape for each in operands))
        result = TileValue(shape, element or tiles.promoted(*operands))
        if result.element.is_float and not result.element.is_pointer:
            self._work.add(elementwise=result.size, operations=1)
        elif shape:
            self._work.add(integer_elements=result.size)
        for operand in operands:
            operand.origin = ""
        return self._work.made(result, *operands)

    def binary(self, kind: Any, left: Any, right: Any) -> Any:
        are_constants = not isinstance(left, TileValue) and not isinstance(right, TileValue)
        if kind in (ast.Is, ast.IsNot):
            return (left is right) == (kind is ast.Is)
        if are_constants:
            return (_ARITHMETIC.get(kind) or _COMPARISONS[kind])(left, right)
        if kind in _COMPARISONS:
            return self.elementwise(left, right, element=TRUTH)
        left, right = as_tile(left), as_tile(right)
        is_accumulated = kind is ast.Add and right.origin == "dot" and left.shape == right.shape
        result = self.elementwise(left, right)
        if is_accumulated:  # the compiler adds it in place
            right.last_used = right.born
        if kind in (ast.Div, ast.FloorDiv, ast.Mod):
            self._work.add(divided=result.size)
        if kind in (ast.Add, ast.Sub):
            result.strides = tiles.summed_strides(left, right)
        elif kind is ast.Mult:
            result.strides = tiles.scaled_strides(left, right)
        elif kind in (ast.Mod, "minimum", "maximum") and not right.shape:
            result.strides = left.strides
        elif kind is ast.FloorDiv and left.strides and not right.shape:
            result.strides = tuple(each // int(right.typical or FAR) for each in left.strides)
        if left.typical is not None and right.typical is not None:
            with suppress(ArithmeticError, TypeError, ValueError):
                result.typical = _ARITHMETIC[kind](left.typical, right.typical)
        return result

    def indexed(self, tile: TileValue, index: Any) -> TileValue:
        """As in `rows[:, None]`, which adds an axis."""
        axes = list(zip(tile.shape, tile.strides or [FAR] * len(tile.shape), strict=False))
        for at, item in enumerate(index if isinstance(index, tuple) else [index]):
            if item is None:
                axes.insert(at, (1, 0))
        shape, strides = zip(*axes, strict=True)
        return self._work.made(TileValue(shape, tile.element, strides), tile)

    def tl_program_id(self, axis: int) -> TileValue:
        count = tiles.typical(self._grid[axis])
        return TileValue(typical=None if count is None else (count - 1) // 2)

    def tl_num_programs(self, axis: int) -> TileValue:
        return TileValue(typical=tiles.typical(self._grid[axis]))

    def tl_next_power_of_2(self, n: int) -> int:
        return 1 << (n - 1).bit_length()

    def tl_float(self, value: Any) -> Any:
        return value if isinstance(value, TileValue) else float(value)

    def tl_arange(self, start: int, end: int, **_: Any) -> TileValue:
        return TileValue(tiles.shape_from(end - start), INTEGER, (1,))

    def tl_zeros(self, shape: Any, dtype: Any = FLOAT, **_: Any) -> TileValue:
        return self._work.made(TileValue(tiles.shape_from(shape), _element(dtype)))

    def tl_full(self, shape: Any, value: Any, dtype: Any = FLOAT, **_: Any) -> TileValue:
        return self.tl_zeros(shape, dtype)

    def tl_to(self, value: Any, dtype: Any, *_: Any, **__: Any) -> TileValue:
        tile = as_tile(value)
        if (element := _element(dtype)) == tile.element:
            return tile
        tile.origin = ""
        return self._work.made(TileValue(tile.shape, element, tile.strides, tile.typical), tile)

    def tl_where(self, condition: Any, x: Any, y: Any) -> TileValue:
        return self.elementwise(condition, x, y, element=tiles.promoted(as_tile(x), as_tile(y)))

    def tl_expand_dims(self, tile: TileValue, axis: int) -> TileValue:
        return self.indexed(tile, (*[...] * (axis % (len(tile.shape) + 1)), None))

    def tl_reshape(self, tile: TileValue, *sides: Any, **_: Any) -> TileValue:
        shape = tiles.shape_from(sides[0] if len(sides) == 1 else sides)
        return self._work.made(TileValue(shape, tile.element), tile)

    tl_broadcast_to = tl_reshape

    def tl_trans(self, tile: TileValue, *axes: Any) -> TileValue:
        listed = axes[0] if len(axes) == 1 else axes or reversed(range(len(tile.shape)))
        self._work.add(transposed=tile.size)
        shape = tuple(tile.shape[at] for at in listed)
        return self._work.made(TileValue(shape, tile.element, origin=tile.origin), tile)

    def tl_make_block_ptr(
        self, base: TileValue, shape: Any, strides: Any, *rest: Any, **options: Any
    ) -> TileValue:
        """A block pointer has offsets before its block's shape, and a descriptor has none."""
        block = options.get("block_shape") or rest[len(rest) > 1 and isinstance(rest[1], tuple)]
        own = tuple(int(tiles.typical(each) or FAR) for each in strides)
        return TileValue(tiles.shape_from(block), base.element, own)

    def tl_load(self, pointer: TileValue, *_: Any, **__: Any) -> TileValue:
        self._work.load(pointer)
        return self._work.made(TileValue(pointer.shape, pointer.element.pointee(), origin="load"))

    def tl_store(self, pointer: TileValue, *values: Any, **options: Any) -> TileValue:
        self._work.store(pointer)
        return self._work.made(TileValue(), *map(as_tile, (*values, *options.values())))

    def tl_dot(
        self, left: TileValue, right: TileValue, acc: Any = None, *_: Any, **__: Any
    ) -> TileValue:
        self._work.dot(left, right)
        result = TileValue((*left.shape[:-1], right.shape[-1]), FLOAT, origin="dot")
        return self._work.made(result, left, right, as_tile(acc))

    def _reduced(self, value: Any, axis: Any = None, keep_dims: bool = False, **more: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(self._reduced(each, axis, keep_dims) for each in value)
        tile = as_tile(value)
        tile.origin = ""
        gone = range(len(tile.shape)) if axis is None else [axis % max(len(tile.shape), 1)]
        sides = (1 if at in gone else side for at, side in enumerate(tile.shape))
        shape = tuple(side for at, side in enumerate(sides) if keep_dims or at not in gone)
        result = self._work.made(TileValue(shape, tile.element), tile)
        # Warps share out the rows, so a sum down a column goes through shared memory.
        self._work.add(reduced=tile.size, reductions=1, column_reductions=0 in gone)
        self._work.reach(largest_reduction=tile.size, longest_reduction=tile.size / result.size)
        return (result, TileValue(shape)) if more.get("return_indices") else result


def _element(dtype: Any) -> Element:
    if isinstance(dtype, str):  # from an argument
        return Element.named(dtype)
    return dtype if isinstance(dtype, Element) else FLOAT
