"""The order of a kernel's configs where no timing says more.

It is a fixed rule. A model of kernels that were never timed would take the place of `prior_order`.
"""

import math
import re
from collections.abc import Mapping

from triton import Config

_BLOCK_NAME = re.compile(r"(?i:block|tile)|^B[A-Z_]{0,3}\d?$")  # such as BLOCK_M, XBLOCK or BK
_TILE_SIDE, _FLAT_BLOCK = 64, 1024


def prior_order(configs: Mapping[str, Config]) -> dict[str, Config]:
    """Likeliest first. Ties go by name, so the order in which they are given does not count."""
    sizes = {name: sizes_of(config) for name, config in configs.items()}
    flat = {name for own in sizes.values() for name, size in own.items() if size >= _FLAT_BLOCK}
    order = sorted(configs, key=lambda name: (_cost(sizes[name], flat), name))
    return {name: configs[name] for name in order}


def _cost(sizes: Mapping[str, int], flat: set[str]) -> float:
    """Prefers 4 warps, 3 or 4 stages and blocks near 64, or near 1,024 if they are in `flat`."""
    stages = sizes.get("num_stages", 3)
    cost = doublings(sizes.get("num_warps", 4), 4) + max(3 - stages, 0, stages - 4) / 2
    for name in filter(_BLOCK_NAME.search, sorted(sizes)):
        cost += doublings(sizes[name], _FLAT_BLOCK if name in flat else _TILE_SIDE)
    return cost + doublings(sizes.get("num_ctas", 1), 1)


def sizes_of(config: Config) -> dict[str, int]:
    values = ((name, getattr(x, "value", x)) for name, x in config.all_kwargs().items())
    return {name: value for name, value in values if type(value) is int}


def doublings(size: int, other: int) -> float:
    return abs(math.log2(max(size, 1)) - math.log2(max(other, 1)))
