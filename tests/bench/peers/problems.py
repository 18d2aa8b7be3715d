"""A problem for each thing that a peer must be told about."""

from gemmpick.core.problem import LAYOUTS, Problem, Variant

FP8 = "float8_e4m3fn"
PROBLEMS = [
    *(Problem(24, 40, 72, layout=layout, dtype="float16") for layout in LAYOUTS),
    Problem(1, 129, 65, dtype="float16"),
    Problem(16, 16, 8192, dtype="float16", bias=True),
    Problem(24, 40, 72, 3, "cr", "float16", bias=True),
    Problem(19, 37, 45, 2, "rr", "float16").aligned((16, 16, 16)),
    Problem(24, 40, 72, dtype="float16", bias=True).aligned((4, 8, 2)),
    Problem(24, 40, 72, dtype="float32"),
    Problem(24, 40, 72, dtype="float32", variant=Variant(tf32=True)),
    Problem(24, 48, 272, dtype=FP8, bias=True, variant=Variant("row", "bfloat16")),
    Problem(24, 48, 272, dtype=FP8, variant=Variant("tensor", "float16", fast_accum=True)),
]
