"""The tiles of cuBLASLt's Hopper kernels: all that its heuristic names in version 13.1.

A tile has a side that the matrix unit covers 64 rows at a time, and a free side. Each line has the
first, and after it every free side that goes with it. `tools/list_cublaslt_tiles.py` prints these
tables for the installed version.
"""

from typing import NamedTuple

# The bits of the library's "custom option".
SWAPPED = 1  # N is the side of 64 rows, and M is free
HORIZONTAL = 2  # the order in which blocks take tiles
COOPERATIVE = 4  # two warp groups share a tile

_OF_16_BITS = {
    0: """
        64: 8 16 24 32 40 48 56 72 80 88 96 104 112 120 136 144 152 160 168 176 184 200 208 216
        64: 224 232 240 248 272 288 304 336 352
        128: 8 16 24 32 40 48 56 64 72 80 88 96 112 136 144 152 160 168 176
        192: 8 16 24 32 40 48 56 64 72 80 88 96 104 112
        256: 8 16 24 32 40 48 56 64 72 80
        384: 16 32 40 48
        512: 16 24 32 40
    """,
    SWAPPED: """
        64: 8 16 24 32 40 48 56 64 72 80 88 96 104 112 120 128 136 144 152 160 168 176 184 200 208
        64: 216 224 232 240 248 272 288 304 336 352
        128: 8 16 24 32 40 48 56 64 72 80 88 96 104 112 120 128 136 144 152 160 168 176
        192: 8 16 24 32 40 48 56 64 72 80 88 96 104 112
        256: 8 16 24 32 40 48 56 64 72 80 88
        320: 64
        384: 8 16 24 32 40 48 56
        512: 8 16 24 32 40
    """,
    COOPERATIVE: """
        64: 288 304 320 336 352 368 384 400 416 432 448 464 480 496 512
        128: 144 152 160 168 176 208 224 240 272 288 304
        192: 96 112 128 144 160 176 192 208
        256: 72 80 96 112 128 144 160
        384: 48 80 96
        512: 48 80
    """,
    COOPERATIVE | SWAPPED: """
        64: 288 304 336 352 368 384 400 416 432 464 480 496 512
        128: 144 152 160 168 176 184 200 208 216 224 232 240 248 272 288 304
        192: 96 112 128 144 160 176 208
        256: 72 80 88 96 104 112 120 128 136 144 152 160
        320: 128
        384: 48 56 72 80 88 96 104
        512: 40 48 56 72 80
    """,
}
_WITH_NO_BIAS = {
    0: """
        64: 240 248 272 288 304 336 352
        128: 144 152 160 168 176
        192: 104 112
        256: 56 80
    """,
    SWAPPED: """
        128: 176
        256: 88
        384: 56
    """,
    COOPERATIVE: """
        64: 480 496 512
        128: 240 272 288 304
        192: 208
        256: 144 160
        512: 80
    """,
}
_OF_FP8 = {
    0: """
        64: 8 16 24 32 40 48 56 72 80 88 96 104 112 120 136 144 152 160 176
        128: 8 16 24 32 40 48 56 64 72 80
        192: 8 16 24 32 40 48
        256: 8 16 24 32 40
        384: 16
        512: 16
    """,
    SWAPPED: """
        64: 8 16 24 32 40 48 56 64 72 80 88 96 104 112 120 136 144 152 160 168 176
        128: 8 16 24 32 40 48 56 64 72 80 88
        192: 8 16 24 32 40 48 56
        256: 8 16 24 32 40
        384: 8 16 24
        512: 8 16
    """,
    COOPERATIVE: """
        64: 192 208 224 240 256 272 288 304 320
        128: 96 112 144 160
        192: 80 96
        256: 48 80
        384: 32 48
        512: 32
    """,
    COOPERATIVE | SWAPPED: """
        64: 192 208 224 240 256 272 288 304
        128: 96 104 112 120 128 136 144 152 160
        192: 80 96
        256: 48 56 72 80
        384: 32 40 48
        512: 24 32 40
    """,
}


class Tile(NamedTuple):
    block_m: int
    block_n: int
    variant: int  # the option, less its order

    @property
    def free_side(self) -> int:
        return self.block_m if self.variant & SWAPPED else self.block_n


def _tiles(tables: dict[int, str]) -> list[Tile]:
    found = []
    for variant, table in tables.items():
        for line in table.strip().splitlines():
            fixed, *free = map(int, line.replace(":", "").split())
            found += [
                Tile(side, fixed, variant) if variant & SWAPPED else Tile(fixed, side, variant)
                for side in free
            ]
    return found


TILES_OF_16_BITS, TILES_OF_FP8 = _tiles(_OF_16_BITS), _tiles(_OF_FP8)
TILES_WITH_NO_BIAS = frozenset(_tiles(_WITH_NO_BIAS))
