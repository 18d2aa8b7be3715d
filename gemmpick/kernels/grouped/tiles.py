"""The tiles of the grouped kernel, and the instances that an operation makes of them."""

from gemmpick.core.instance import Instance
from gemmpick.core.legality import UNBOUNDED, Legality
from gemmpick.kernels.dense.family import Bounds, Params, intersect, tiles

# Rows for each group, on average, outside which a tile of this height is not worth timing.
_ROWS_PER_GROUP = {16: (0, 32), 32: (4, 96), 64: (8, 768), 128: (40, UNBOUNDED)}
_SHORT_NAMES = {"stages": "s", "warps": "w", "persistent": "p", "tail": "t"}
_FLAGS = "flatten", "packed"
_BARRIER_BYTES = 1024
SPECIALISED_STAGING_BYTES = 2**14 + 5 * 2**10  # for the parts of a 16-bit C, and the scales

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


def instance_from(
    family: str,
    params: Params,
    kinds: tuple[tuple[str, str], ...],
    bounds: Bounds,
    item_bytes: int = 2,
    suffix: str = "",
) -> Instance:
    block_m, block_n, block_k = params["block_m"], params["block_n"], params["block_k"]
    words = [family, f"{block_m}x{block_n}x{block_k}"]
    words += [f"{short}{params[name]}" for name, short in _SHORT_NAMES.items() if name in params]
    words += [flag for flag in _FLAGS if params.get(flag)] + [suffix] * bool(suffix)
    step = (block_m + block_n) * block_k * item_bytes
    # A tile is transposed through shared memory, in a flattened loop while the pipeline is full.
    staged = block_m * block_n if params.get("flatten") else 0
    if params.get("specialised"):
        staged = SPECIALISED_STAGING_BYTES
    elif item_bytes == 1:
        step += 3 * 4 * block_m  # the scales
    capability = 90 if params.get("tma") else 89 if item_bytes == 1 else 80
    shared_bytes = params["stages"] * step + staged + _BARRIER_BYTES
    legality = Legality(kinds, intersect(bounds), capability, shared_bytes)
    return Instance("_".join(words), family, tuple(params.items()), legality)


def worth_trying(params: Params, rows_per_group: str) -> Bounds:
    """`rows_per_group` is that quantity, in the names of the operation's key."""
    if params.get("general"):
        return {}
    least, most = _ROWS_PER_GROUP[params["block_m"]]
    return {rows_per_group: (least // 2 if "tail" in params else least, most)}
