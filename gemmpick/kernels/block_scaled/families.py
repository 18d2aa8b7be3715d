"""The instances. They are few, so that a problem is timed quickly."""

from collections.abc import Iterable, Iterator

from gemmpick.core.instance import VENDOR, Instance
from gemmpick.core.legality import UNBOUNDED
from gemmpick.kernels.block_scaled.operation import OPERATION
from gemmpick.kernels.block_scaled.problem import BLOCK, NAME, OUT_DTYPES
from gemmpick.kernels.dense.family import FP8, Bounds, Params, instances, tiles
from gemmpick.kernels.grouped.tiles import SPECIALISED_STAGING_BYTES

_KINDS = OPERATION.kinds(*({"out_dtype": each} for each in OUT_DTYPES))
_OF_16_BITS = OPERATION.kinds({"out_dtype": "bfloat16"}, {"out_dtype": "float16"})
_QUANTITIES = {"m": "m", "n": "n", "k": "k", "outputs": "m*n"}  # dense GEMM's names, and a key's
_MOST_SWAPPED = 4  # tiles of rows


def _family(name: str, every: Iterable[Params]) -> Iterator[Instance]:
    """Named and bounded as dense GEMM's instances are."""
    for params in every:
        block_m, worth_trying = params["block_m"], Bounds()
        if params.get("swap"):
            worth_trying["m"] = 1 if block_m == 16 else block_m // 2 + 1, _MOST_SWAPPED * block_m
        elif block_m > 64 or "split_k" in params:
            worth_trying["m"] = block_m // 2 + 1, UNBOUNDED
        [dense] = instances(f"{NAME}_{name}", [params], worth_trying, FP8._replace(suffix=""))
        legality = dense.legality
        bounds = tuple((_QUANTITIES[x[0]], *x[1:]) for x in legality.bounds if x[0] in _QUANTITIES)
        more_bytes = 8 * block_m * params["stages"] * params["block_k"] // BLOCK  # the scales
        kinds = _KINDS
        if "persistent" in params:
            more_bytes, kinds = SPECIALISED_STAGING_BYTES, _OF_16_BITS
        yield dense._replace(
            legality=legality._replace(
                kinds=kinds,
                bounds=bounds,
                shared_bytes=legality.shared_bytes + more_bytes,
            )
        )


# With a scale to apply after every 128 of K, a block of threads waits on its own products. So most
# of these leave room for two or more blocks on an SM.
INSTANCES = (
    VENDOR,
    *_family("tiled", tiles("64x32x128/6/4 64x64x128/4/4")),
    *_family("swapped", tiles("16x64x128/8/4 16x64x256/3/4 16x64x256/5/4", swap=1)),
    *_family(
        "tma",
        tiles("16x64x256/3/4 32x64x256/3/4", tma=1, swap=1)
        + tiles("64x64x128/4/4 64x128x128/3/4 64x128x128/4/4", tma=1),
    ),
    *_family(
        "split_k",
        tiles("16x64x256/5/4", split_k=64, fill=1, swap=1)
        + tiles("16x64x128/8/4", split_k=64, fill=2, swap=1)
        + tiles("16x64x128/5/4 32x64x128/4/4", split_k=16, fill=4, swap=1)
        + tiles("64x64x128/6/4", split_k=64, fill=2),
    ),
    *_family(
        "tma_split_k",
        tiles("16x64x256/3/4 32x64x256/3/4", tma=1, split_k=64, fill=3, swap=1)
        + tiles("64x64x128/4/4", tma=1, split_k=64, fill=3)
        + tiles("64x128x128/4/4", tma=1, split_k=64, fill=2)
        + tiles("64x128x256/4/4", tma=1, split_k=64, fill=1),
    ),
    *_family("warp_specialised", tiles("128x256x128/4/8 128x128x128/6/8", tma=1, persistent=1)),
)
