"""The instances and the selector of the tests of experts in training."""

from collections import Counter

import gemmpick
from tests.runtime.picks import select

GATED, SUMMED = (f"experts_training_{x}_tiled_64x128x64_s3_w4" for x in ("gated", "summed"))
OUTER = "experts_training_outer_tiled_64x128x32_s3_w4"
# For a card: large tiles, with each way in which the Gluon kernel's warps divide the work.
LARGE = [
    (
        "experts_training_gated_tma_128x256x64_s4_w8",
        "experts_training_summed_tma_128x256x64_s4_w8_p1_flatten",
        f"experts_training_outer_warp_specialised_{tile}_w4_p1",
    )
    for tile in ("128x256x64_s4", "128x128x64_s5")
]


def select_training():
    select("experts_training", GATED, SUMMED, OUTER)


def gemms_that_ran():
    """On the kernels of training, since this was last asked."""
    calls = Counter()
    for row in gemmpick.coverage(reset=True):
        if row.instance and row.problem.operation == "experts_training":
            calls[row.problem.as_dict()["gemm"]] += row.calls
    return calls
