"""Prints the tables of `cublaslt_tiles.py` for the installed cuBLASLt. It needs a Hopper card.

    python tools/list_cublaslt_tiles.py

The library has no list of its kernels, so its heuristic is asked about many random shapes.
"""

import random
from collections import defaultdict

from gemmpick.core.dtypes import FP8
from gemmpick.core.problem import LAYOUTS, Problem, Variant
from gemmpick.kernels.backends.cublaslt import Matmul
from gemmpick.kernels.common.call import Call
from gemmpick.kernels.dense.families.cublaslt import FAMILY, described
from gemmpick.kernels.dense.families.cublaslt_tiles import HORIZONTAL, SWAPPED, Tile

SHAPES, SUGGESTIONS = 4000, 32


def suggested(*unsized: Problem) -> set[Tile]:
    rng, tiles = random.Random(0), set()
    for problem in unsized * SHAPES:
        m, n, k = (16 * round(2 ** rng.uniform(0, 10)) for _ in range(3))
        m = rng.choice((m, m // 2))  # the narrowest tiles are for 8 rows
        for each in Matmul(*Call.of(problem._replace(m=m, n=n, k=k))).suggestions(SUGGESTIONS):
            if (kernel := described(each.configuration())).family == FAMILY.name:
                params = kernel.params
                tiles.add(
                    Tile(params["block_m"], params["block_n"], params["option"] & ~HORIZONTAL)
                )
    return tiles


def show(name: str, tiles: set[Tile]) -> None:
    print(name)
    lines = defaultdict(list)
    for tile in tiles:
        fixed = tile.block_n if tile.variant & SWAPPED else tile.block_m
        lines[tile.variant, fixed].append(tile.free_side)
    for (variant, fixed), free in sorted(lines.items()):
        print(f"    variant {variant}    {fixed}:", *sorted(free))


def main() -> None:
    plain, with_bias = (
        suggested(*(Problem(0, 0, 0, layout=layout, bias=bias) for layout in LAYOUTS))
        for bias in (False, True)
    )
    show("_OF_16_BITS", plain | with_bias)
    show("_WITH_NO_BIAS", plain - with_bias)
    show("_OF_FP8", suggested(Problem(0, 0, 0, dtype=FP8, variant=Variant("tensor", "bfloat16"))))


if __name__ == "__main__":
    main()
