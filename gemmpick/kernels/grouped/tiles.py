"""The tiles of the grouped kernel, and the instances that an operation makes of them."""

from gemmpick.core.instance import Instance
from gemmpick.core.legality import UNBOUNDED, Legality
from gemmpick.kernels.common.tiles import (
    BARRIER_BYTES,
    Bounds,
    Params,
    intersect,
    pipeline_bytes,
    tile_name,
    tiles,
)

# Rows for each group, on average, outside which a tile of this height is not worth timing.
_ROWS_PER_GROUP = {16: (0, 32), 32: (4, 96), 64: (8, 768), 128: (40, UNBOUNDED)}
SPECIALISED_STAGING_BYTES = 2**14 + 5 * 2**10  # for the parts of a 16-bit C, and the scales
_BUFFER_BYTES = 2 * 64 * 64 * 2  # a 16-bit piece of a tile, for each of two groups of warps
_FLAGS = "flatten", "packed", "prefetch"  # parameters that a name spells out

# It takes any sizes, on any card.
[GENERAL] = tiles("64x128x64/3/4", general=1)
# Few rows: B fills the matrix unit's 64 rows. Blocks that stay do not launch for empty groups.
SWAPPED = tiles("16x64x64/4/4 16x64x128/4/4 16x128x64/3/4", swap=1)
SWAPPED += tiles("16x64x128/3/4", swap=1, persistent=3)
TMA = tiles("64x128x64/4/4 64x128x64/3/4", tma=1)
# These load their next tile while they store the last, and need A's rows to be adjacent.
PERSISTENT = tiles("128x256x64/4/8", tma=1, flatten=1, persistent=1)
PERSISTENT += tiles("64x128x64/4/4 128x128x64/3/4", tma=1, flatten=1, persistent=2)
PERSISTENT_SWAPPED = tiles("32x128x64/5/4", tma=1, flatten=1, persistent=2, swap=1)
# For digests: between them they take every path through the plans of the grouped kernel.
EXAMPLES = (
    *tiles("16x64x128/3/4", swap=1, persistent=3),
    *tiles("128x128x128/3/4", tma=1, tail=64),
    *tiles("64x128x128/4/4", tma=1, flatten=1, persistent=2, packed=1),
)


def grouped_instance(
    family: str,
    params: Params,
    kinds: tuple[tuple[str, str], ...],
    bounds: Bounds,
    scaling: str = "",
) -> Instance:
    """`scaling` ends the name of an instance for fp8."""
    is_fp8 = bool(scaling)
    shared_bytes = pipeline_bytes(params, 1 if is_fp8 else 2) + BARRIER_BYTES
    if params.get("flatten"):  # a tile is transposed in shared memory while the pipeline is full
        shared_bytes += params["block_m"] * params["block_n"]
    shared_bytes += params.get("buffers", 0) * _BUFFER_BYTES
    if params.get("specialised"):
        shared_bytes += SPECIALISED_STAGING_BYTES
    elif is_fp8:
        shared_bytes += params["stages"] * 3 * 4 * params["block_m"]  # the scales
    capability = 90 if params.get("tma") or params.get("prefetch") else 89 if is_fp8 else 80
    name = tile_name(family, params, *filter(params.get, _FLAGS), scaling)
    legality = Legality(kinds, intersect(bounds), capability, shared_bytes)
    return Instance(name, family, tuple(params.items()), legality)


def rows_worth_trying(params: Params, rows_per_group: str) -> Bounds:
    """`rows_per_group` is that quantity, in the names of the operation's key."""
    if params.get("general"):
        return {}
    least, most = _ROWS_PER_GROUP[params["block_m"]]
    return {rows_per_group: (least // 2 if "tail" in params else least, most)}
