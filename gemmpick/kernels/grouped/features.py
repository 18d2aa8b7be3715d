"""What the model knows of a grouped product and an instance, if the rows are spread evenly."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from gemmpick.core.features import MANY, Features, Formulas, features_from, numbered
from gemmpick.core.formulas import Formula, ceil, divisor, floor, least, most, where
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import VENDOR_FAMILY, Instance
from gemmpick.core.steps import GPU, INSTANCE

_LAUNCH_US = 2.0
# How an instance covers a product, and the values where it does not say. torch's tile is a guess.
_TILING = {
    "block_m": 128, "block_n": 128, "block_k": 64, "stages": 4, "warps": 4, "persistent": MANY,
    "tail": 0, "swap": 0, "tma": 0, "flatten": 0, "packed": 0, "prefetch": 0,
}  # fmt: skip
_DEVIATIONS = -1.2, -0.4, 0.4, 1.2  # equally likely sizes of a group


class Sizes(NamedTuple):
    tokens: Formula
    top_k: Formula | float  # rows for each token
    groups: Formula
    n: Formula  # columns of B
    k: Formula
    item_bytes: Formula | float


def grouped_features(
    sizes: Sizes, flags: Formulas, instances: Sequence[Instance], gpu: Gpu, margin: float
) -> Features:
    """`flags` are 0 or 1, and each combination of them gets its own rates in the cost model."""
    parameters = _parameters(instances)
    problem = _of_problem(sizes, gpu)
    both = _of_both(sizes, SimpleNamespace(**problem), gpu)
    own = {name: Formula(INSTANCE, name) for name, column in parameters.items() if np.ptp(column)}
    rows, blocks, steps = problem["rows"], both["blocks_per_sm"], both["k_steps"]
    terms: dict[str, list[Formula | float]] = {
        "fixed": [1.0],
        "loop": [both["waves"] * steps, ceil(blocks) * steps, blocks * steps],
        "memory": [problem["weight_bytes"], rows * sizes.k, rows * sizes.n],
        "other": [
            both["waves"], blocks, both["idle_blocks_per_sm"], problem["groups_used"], rows,
            problem["floor_us"], problem["floor_us"] * most(both["arithmetic_over_floor"], 1),
        ],
    }  # fmt: skip
    mode = sum((2**at * flag for at, flag in enumerate(flags.values())), 0.0)
    others = mode, problem["floor_us"], margin
    return features_from(parameters, problem | flags | own | both, terms, others)


def _parameters(instances: Sequence[Instance]) -> dict[str, np.ndarray]:
    columns = {
        name: numbered([each.params.get(name, default) for each in instances])
        for name, default in _TILING.items()
    }
    families = np.array([each.family for each in instances])
    for family in sorted({VENDOR_FAMILY, *families.tolist()}):
        columns[f"is_{family}"] = (families == family) * 1.0
    return columns | {"shared_bytes": numbered([x.legality.shared_bytes for x in instances])}


def _of_problem(sizes: Sizes, gpu: Gpu) -> Formulas:
    tokens, top_k, groups, n, k, item = sizes
    rows = tokens * top_k
    # A group is missed by every token with a chance of about exp(-load), here as a short series.
    load = (tokens - 1) * top_k / groups
    missed = most(1 - top_k / groups, 0) / (1 + load * (1 + load * (0.5 + load / 6)))
    used = most(groups * (1 - missed), 1)
    weight_bytes, flops = used * n * k * item, 2 * rows * n * k
    arithmetic_us = flops * item / (2e6 * gpu.tflops)
    memory_us = (weight_bytes + 2 * rows * (n + k)) / (1e3 * gpu.bandwidth_gbs)
    floor_us = most(arithmetic_us, memory_us) + _LAUNCH_US
    return {
        "tokens": tokens,
        "rows": rows,
        "groups": groups,
        "n": n,
        "k": k,
        "n_power": least(divisor(n), 256),
        "k_power": least(divisor(k), 256),
        "groups_used": used,
        "rows_per_group": rows / used,
        "weight_bytes": weight_bytes,
        "floor_us": floor_us,
        "arithmetic_share": arithmetic_us / floor_us,
    }


def _of_both(sizes: Sizes, problem: SimpleNamespace, gpu: Gpu) -> Formulas:
    tile = SimpleNamespace(**{name: Formula(INSTANCE, name) for name in _TILING})
    sms, mean = Formula(GPU, "sms"), problem.rows_per_group
    root = least(*((mean / guess + guess) / 2 for guess in (1, 2, 4, 8, 16, 32, 64)))
    spread = least(root, mean - 1) * most(1 - sizes.top_k / sizes.groups, 0)
    row_tiles: Formula | float = 0.0
    padded: Formula | float = 0.0
    for deviation in _DEVIATIONS:
        size, count = most(mean + deviation * spread, 1), problem.groups_used / len(_DEVIATIONS)
        tiles = ceil(size / tile.block_m)
        is_short = size - (tiles - 1) * tile.block_m < tile.tail
        row_tiles += count * tiles
        padded += count * (tiles * tile.block_m - is_short * (tile.block_m - tile.tail))
    across, steps = ceil(sizes.n / tile.block_n), ceil(sizes.k / tile.block_k)
    blocks = row_tiles * across / sms
    launched = (
        problem.rows + least(sizes.groups, problem.rows) * (tile.block_m - 1)
    ) / tile.block_m

    step_bytes = (tile.block_m + tile.block_n) * tile.block_k * sizes.item_bytes
    shared = Formula(INSTANCE, "shared_bytes")
    fitting = floor(Formula(GPU, "shared_bytes") / where(shared, shared, step_bytes * tile.stages))
    resident = least(most(fitting, 1), 32 / tile.warps, tile.persistent)
    waves = ceil(blocks / resident)
    flops = 2 * padded * across * tile.block_n * steps * tile.block_k
    arithmetic_us = flops * sizes.item_bytes / (2e6 * gpu.tflops)
    traffic_us = blocks * sms * steps * step_bytes / (1e3 * gpu.bandwidth_gbs)
    return {
        "tiles_per_group": row_tiles / problem.groups_used,
        "used_m": problem.rows / padded,
        "used_n": sizes.n / (across * tile.block_n),
        "used_k": sizes.k / (steps * tile.block_k),
        "blocks_per_sm": blocks,
        "sm_fill": blocks / ceil(blocks),
        "idle_blocks_per_sm": most(launched - row_tiles, 0) * across / sms * (tile.persistent > 64),
        "resident_blocks": resident,
        "waves": waves,
        "wave_fill": blocks / (waves * resident),
        "k_steps": steps,
        "steps_per_stage": steps / tile.stages,
        "bytes_in_flight": step_bytes * least(tile.stages, steps) * least(blocks, resident),
        "arithmetic_over_floor": arithmetic_us / problem.floor_us,
        "traffic_over_floor": traffic_us / problem.floor_us,
        "steps_over_floor": waves * steps / problem.floor_us,
        "waves_over_floor": waves / problem.floor_us,
    }
