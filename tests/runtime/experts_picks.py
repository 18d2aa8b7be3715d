"""The instances and the selector of the tests of experts."""

import gemmpick
from gemmpick.core.instance import VENDOR
from gemmpick.runtime import settings
from gemmpick.runtime.selectors import card_of
from gemmpick.selector import Selector
from gemmpick.selector.file import SelectorFile
from tests.kernels.experts.test_gemms import key_for

GEMV, GEMV_FP8 = "experts_gemv_1x8x1024_s1_w4", "experts_gemv_1x4x2048_s1_w4_fp8"
TILED, TILED_FP8 = "experts_tiled_64x128x64_s3_w4", "experts_tiled_64x128x128_s3_w4_fp8"
DIRECT = "experts_direct_16x64x128_s4_w4_prefetch"
GEMV_CHANNEL = "experts_gemv_1x8x1024_s1_w4_prefetch_fp8_channel"
SPECIALISED = "experts_warp_specialised_128x256x128_s4_w8_p1_packed_fp8"


def select():
    """The general instances, for any layer."""
    instances = VENDOR, *map(settings.instance_of, (TILED, TILED_FP8))
    keys = key_for("down").names
    file = SelectorFile.plain(card_of(0), instances, (1, 2, 0))._replace(keys=keys)
    return gemmpick.configure(selector=Selector(file))


def rows_of_experts():
    """Those of `coverage` since this was last asked."""
    rows = gemmpick.coverage(reset=True)
    return [row for row in rows if "operation=experts" in str(row.problem)]
