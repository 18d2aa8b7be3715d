"""A rule of thumb for a config, beside which the model is scored."""

import math
import re
from collections.abc import Sequence

from gemmpick.core.instance import Instance

_BLOCK_NAME = re.compile(r"(?i:block|tile)|^B[A-Z_]{0,3}\d?$")  # such as BLOCK_M, XBLOCK or BK
_TILE_SIDE, _FLAT_BLOCK = 64, 1024


def costs_of(configs: Sequence[Instance]) -> list[float]:
    """Prefers 4 warps, 3 or 4 stages and blocks near 64, or near 1,024 if some reach that."""
    sizes = [{name: x for name, x in each.settings if type(x) is int} for each in configs]
    flat = {name for own in sizes for name, size in own.items() if size >= _FLAT_BLOCK}
    return [_cost(own, flat) for own in sizes]


def _cost(sizes: dict[str, int], flat: set[str]) -> float:
    wanted = {x: _FLAT_BLOCK if x in flat else _TILE_SIDE for x in sizes if _BLOCK_NAME.search(x)}
    wanted |= {"num_warps": 4, "num_ctas": 1}
    doublings = sum(abs(math.log2(max(sizes[name], 1) / size)) for name, size in wanted.items())
    return doublings + max(3 - sizes["num_stages"], 0, sizes["num_stages"] - 4) / 2
