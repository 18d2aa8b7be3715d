"""The card of these tests, and a few instances that stand for all."""

from gemmpick.core.instance import VENDOR
from gemmpick.kernels.card import describe
from gemmpick.selector.cards import H100
from tests.conftest import HAS_GPU

# With two SMs, a block that stays takes several tiles of a small problem.
GPU = describe(0) if HAS_GPU else H100._replace(sms=2)
_PATHS = "swap", "tail", "persistent", "packed", "general", "prefetch"


def one_of_each_path(instances):
    ours = [each for each in instances if each != VENDOR and each.legality.fits(GPU)]
    paths = {}
    for each in ours:
        flags = (name in each.params for name in _PATHS)
        tile = each.name if "buffers" in each.params else None  # which decides the warps' roles
        paths.setdefault((each.family, each.legality.kinds, tile, *flags), each)
    return list(paths.values())
