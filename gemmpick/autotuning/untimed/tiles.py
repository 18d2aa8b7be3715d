"""What is known of a kernel's values before it is compiled: their shapes, types and strides."""

import math
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

FAR = 4096  # stands for a stride that is not known

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Element:
    """A dtype. With `is_pointer`, it is what the value points to."""

    size: float = 4  # in bytes
    is_float: bool = False
    is_pointer: bool = False

    @classmethod
    def named(cls, name: str) -> "Element":
        """From torch's or Triton's name for it, such as `bfloat16` or `fp8e4nv`."""
        bits = next((bits for bits in (64, 32, 16) if name.endswith(str(bits))), 8)
        return cls(bits // 8, "f" in name.partition("_")[0])

    def pointee(self) -> "Element":
        return Element(self.size, self.is_float)

    def pointer(self) -> "Element":
        return Element(self.size, self.is_float, is_pointer=True)


INTEGER, FLOAT, TRUTH = Element(), Element(4, is_float=True), Element(1)


@dataclass(eq=False)
class TileValue:
    """A value that only the running kernel has. One of no shape is a scalar."""

    shape: Shape = ()
    element: Element = INTEGER
    strides: Shape | None = None  # of indices and pointers along each axis, where they are regular
    typical: float | None = None  # a scalar's value in the middle of the grid
    origin: str = ""  # "load" or "dot", until something is computed from it
    born: int = 0  # this and the next are places in the walk
    last_used: int = 0

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> float:
        return self.size * self.element.size

    @property
    def run_bytes(self) -> float:
        """Of a tile of pointers: how many bytes lie side by side in memory."""
        run = 1
        for stride, side in sorted(zip(self.strides or (), self.shape, strict=False)):
            if stride == run:
                run *= side
        return run * self.element.size


def as_tile(value: Any) -> TileValue:
    if isinstance(value, TileValue):
        return value
    # A number takes the type of the tile that it meets.
    return TileValue((), Element(0, isinstance(value, float)), typical=typical(value))


def typical(value: Any) -> float | None:
    if isinstance(value, TileValue):
        return value.typical
    return value if isinstance(value, int | float) else None


def shape_from(sides: Any) -> Shape:
    listed = sides if isinstance(sides, tuple | list) else [sides]
    return tuple(max(1, int(typical(side) or 1)) for side in listed)


def broadcast(*shapes: Shape) -> Shape:
    return tuple(map(max, zip_longest(*map(reversed, [(), *shapes]), fillvalue=1)))[::-1]


def promoted(*tiles: TileValue) -> Element:
    elements = (each.element for each in tiles)
    return max(elements, key=lambda x: (x.is_pointer, x.is_float, x.size), default=INTEGER)


def summed_strides(left: TileValue, right: TileValue) -> Shape | None:
    """An irregular part, such as a gathered row, is far along the axes that it varies on."""
    own = (x.strides or tuple(FAR * (side > 1) for side in x.shape) for x in (left, right))
    return tuple(map(sum, zip_longest(*map(reversed, own), fillvalue=0)))[::-1]


def scaled_strides(left: TileValue, right: TileValue) -> Shape | None:
    tile, factor = (left, right) if left.shape else (right, left)
    if factor.shape or tile.strides is None:
        return None
    return tuple(stride * abs(int(factor.typical or FAR)) for stride in tile.strides)
