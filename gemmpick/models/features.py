"""What XGBoost knows of a problem and an instance together: tiles, waves, waste and traffic."""

from collections.abc import Sequence
from functools import partial
from urllib.parse import quote

import numpy as np

from gemmpick.problem import ITEM_BYTES, VENDOR_FAMILY, Gpu, Instance, Problem, quantities

Columns = dict[str, np.ndarray]

# No kernel ends sooner than this, so times are compared with the roofline plus a launch.
_LAUNCH_US = 2.0
_MOST_WARPS_PER_SM = 64
_HALF_FLOATS = ("bfloat16", "float16")
_LINE_BYTES = 128
_IN_LARGE_CLUSTERS = 120.5 / 132  # of the SMs: an assumed 120 on an H100, and room for rounding
_USUAL_TILES = (
    *((64, side) for side in (8, 16, 32, 64, 96)),
    *((128, side) for side in (64, 96, 128, 160, 192, 256, 320)),
    (192, 192), (256, 96), (256, 144),
)  # fmt: skip
_FLOPS_PER_LOAD = 85  # under this, an SM waits for L2 and not for its matrix unit
CATEGORIES = ("family", "instance")


def floor_us(problems: Sequence[Problem], gpu: Gpu) -> np.ndarray:
    return np.array([gpu.roofline_us(problem) + _LAUNCH_US for problem in problems])


class PairFeatures:
    """Features of any (problem, instance) pairs, given by their positions."""

    def __init__(self, problems: Sequence[Problem], instances: Sequence[Instance], gpu: Gpu):
        self._problems = _narrow(_problem_columns(problems, gpu))
        self._instances = _narrow(_instance_columns(instances))
        self._gpu = gpu
        self.floor_us = self._problems["floor_us"]

    def columns(self, problem_at: np.ndarray, instance_at: np.ndarray) -> Columns:
        problem = {name: column[problem_at] for name, column in self._problems.items()}
        instance = {name: column[instance_at] for name, column in self._instances.items()}
        return problem | instance | _hardware_columns(problem, instance, self._gpu)


def _narrow(columns: Columns) -> Columns:
    """As float32, with room for the products that are made of them."""
    return {name: np.clip(each, -1e30, 1e30).astype(np.float32) for name, each in columns.items()}


def _problem_columns(problems: Sequence[Problem], gpu: Gpu) -> Columns:
    numbers = [quantities(problem) for problem in problems]
    columns = dict(zip(numbers[0]._fields, np.array(numbers, dtype=float).T, strict=True))
    dtypes = list(ITEM_BYTES)
    described = {
        "a_row_major": [p.layout[0] == "r" for p in problems],
        "b_row_major": [p.layout[1] == "r" for p in problems],
        "item_bytes": [ITEM_BYTES[p.dtype] for p in problems],
        # The two 16-bit floats run alike, so each learns from the other's timings.
        "dtype": [0 if p.dtype in _HALF_FLOATS else dtypes.index(p.dtype) for p in problems],
        "flops": [p.flops for p in problems],
        "bytes_moved": [p.bytes_moved for p in problems],
        "floor_us": floor_us(problems, gpu),
        "m_power": [_power_of_two_in(p.m) for p in problems],
        "n_power": [_power_of_two_in(p.n) for p in problems],
        "k_power": [_power_of_two_in(p.k) for p in problems],
    }
    columns |= {name: np.array(values, dtype=float) for name, values in described.items()}
    for size in ("m", "n", "k", "batch"):
        columns[size] = np.maximum(columns[size], 1)
    m, n, k = columns["m"], columns["n"], columns["k"]
    return (
        columns
        | _operand_columns(columns)
        | {
            "vector_all": np.minimum(columns["vector_inputs"], columns["vector_c"]),
            "start_all": np.minimum(columns["start_inputs"], columns["start_c"]),
            "waves_64x64": columns["batch"] * np.ceil(m / 64) * np.ceil(n / 64) / gpu.sms,
            "waves_128x128": columns["batch"] * np.ceil(m / 128) * np.ceil(n / 128) / gpu.sms,
            "ideal_over_floor": _ideal_us(columns, gpu) / columns["floor_us"],
            "intensity": m * n * k / (m * k + n * k + m * n),
            "m_over_n": m / n,
            "k_over_outputs": k / (columns["batch"] * m * n),
            "short_side": np.minimum(m, n),
        }
    )


def _operand_columns(problem: Columns) -> Columns:
    """Each matrix's share of the bytes, and how its rows lie in cache lines."""
    m, n, k, item = (problem[name] for name in ("m", "n", "k", "item_bytes"))
    sides = {
        "a": (m * k * item, np.where(problem["a_row_major"], k, m) * item),
        "b": (n * k * item, np.where(problem["b_row_major"], n, k) * item),
        "c": (m * n * problem["out_bytes"], n * problem["out_bytes"]),
    }
    columns = {}
    for name, (size, row) in sides.items():
        start = problem[f"start_{name}"]
        stride = (np.ceil(row / start) * start).astype(np.int64) | _LINE_BYTES
        columns[f"line_{name}"] = (stride & -stride).astype(float)
        columns[f"{name}_bytes"] = size * problem["batch"]
        columns[f"{name}_share"] = columns[f"{name}_bytes"] / np.maximum(problem["bytes_moved"], 1)
    columns["line_inputs"] = (m * np.log2(columns["line_a"]) + n * np.log2(columns["line_b"])) / (
        m + n
    )
    return columns


def _ideal_us(problem: Columns, gpu: Gpu) -> np.ndarray:
    """The best that whole waves of any usual tile allow, which a vendor library comes close to."""
    m, n, k, batch, item = (problem[name] for name in ("m", "n", "k", "batch", "item_bytes"))
    times = []
    for tile in _USUAL_TILES:
        for rows, columns in (tile, tile[::-1]):
            waves = np.ceil(batch * np.ceil(m / rows) * np.ceil(n / columns) / gpu.sms)
            flops = max(rows * columns, _FLOPS_PER_LOAD * (rows + columns)) * item
            times.append(waves * flops * np.ceil(k / 64) * 64 * gpu.sms / gpu.tflops / 1e6)
    return np.min(times, axis=0)


def _power_of_two_in(size: int) -> int:
    size |= 256
    return size & -size


def _instance_columns(instances: Sequence[Instance]) -> Columns:
    params = [instance.params for instance in instances]
    # Quoted, because XGBoost refuses some characters in a feature's name.
    columns = {
        f"param_{quote(name)}": _numbered([own.get(name) for own in params])
        for name in sorted({name for own in params for name in own})
    }
    columns["family"] = _numbered([instance.family for instance in instances])
    columns["vendor"] = np.array([i.family == VENDOR_FAMILY for i in instances], dtype=float)
    columns["shared_bytes"] = np.array([i.legality.shared_bytes for i in instances], dtype=float)
    # Identity invites memorising noise, so it is given only where parameters cannot stand for it.
    looks = [(instance.family, instance.settings) for instance in instances]
    columns["instance"] = _numbered(
        [
            instance.name if "block_m" not in own or looks.count(look) > 1 else ""
            for instance, own, look in zip(instances, params, looks, strict=True)
        ]
    )
    return columns


def _numbered(values: Sequence[object]) -> np.ndarray:
    """Numbers as they are, words by their alphabetical place, and NaN for None."""
    if not any(isinstance(value, str) for value in values):
        return np.array(values, dtype=float)
    place = {word: at for at, word in enumerate(sorted(set(map(str, values))))}
    return np.array([None if v is None else place[str(v)] for v in values], dtype=float)


def parameter(columns: Columns, name: str, default: float = np.nan) -> np.ndarray:
    values = columns.get(f"param_{name}", np.zeros_like(columns["vendor"]))
    return np.where(values > 0, values, default)


def _hardware_columns(problem: Columns, instance: Columns, gpu: Gpu) -> Columns:
    """NaN, which XGBoost takes as missing, wherever an instance does not give its tile."""
    m, n, k, batch, item = (problem[name] for name in ("m", "n", "k", "batch", "item_bytes"))

    param = partial(parameter, instance)

    block_m, block_n, block_k = param("block_m"), param("block_n"), param("block_k")
    stages, warps = param("stages", 2), param("warps", 4)
    tiles_m, tiles_n, k_steps = np.ceil(m / block_m), np.ceil(n / block_n), np.ceil(k / block_k)
    # Whole clusters are launched, and one of four or more blocks leaves some SMs unused.
    cluster_m, cluster_n = param("cluster_m", 1), param("cluster_n", 1)
    tiles_m = np.ceil(tiles_m / cluster_m) * cluster_m
    tiles_n = np.ceil(tiles_n / cluster_n) * cluster_n
    sms = np.where(cluster_m * cluster_n > 2, gpu.sms * _IN_LARGE_CLUSTERS, gpu.sms).astype("f")
    tiles = batch * tiles_m * tiles_n
    wanted_splits = np.maximum(2, np.floor(param("fill") * gpu.sms / tiles))
    splits = np.fmin(np.fmin(param("split_k", 1), k_steps), wanted_splits)
    blocks, steps = tiles * splits, np.ceil(k_steps / splits)

    step_bytes = (block_m + block_n) * block_k * item
    shared = np.where(instance["shared_bytes"] > 0, instance["shared_bytes"], step_bytes * stages)
    resident = np.clip(np.floor(gpu.shared_bytes / shared), 1, _MOST_WARPS_PER_SM / warps)
    resident = np.fmin(resident, param("persistent"))
    per_sm = np.ceil(blocks / sms)
    waves = np.ceil(per_sm / resident)
    busiest_steps = per_sm * steps
    arithmetic_us = busiest_steps * block_m * block_n * block_k * item * gpu.sms / gpu.tflops / 1e6
    traffic_us = busiest_steps * step_bytes * gpu.sms / gpu.bandwidth_gbs / 1e3
    partials_us = (splits - 1) * problem["outputs"] * 8 / gpu.bandwidth_gbs / 1e3
    floor = problem["floor_us"]
    return {
        "tiles_m": tiles_m,
        "tiles_n": tiles_n,
        "splits": splits,
        "blocks_per_sm": blocks / gpu.sms,
        "sm_fill": blocks / (per_sm * gpu.sms),
        "busiest_blocks": per_sm,
        "resident_blocks": resident,
        "waves": waves,
        "wave_fill": blocks / (waves * resident * gpu.sms),
        "used_m": m / (tiles_m * block_m),
        "used_n": n / (tiles_n * block_n),
        "used_tile": m * n / (tiles_m * block_m * tiles_n * block_n),
        "used_k": k / (steps * splits * block_k),
        "k_steps": steps,
        "steps_per_stage": steps / stages,
        "tile_area": block_m * block_n,
        "area_per_warp": block_m * block_n / warps,
        "bytes_in_flight": step_bytes * stages * np.minimum(blocks / gpu.sms, resident),
        "arithmetic_over_floor": arithmetic_us / floor,
        "traffic_over_floor": traffic_us / floor,
        "partials_over_floor": partials_us / floor,
        "steps_over_floor": waves * steps / floor,
        "waves_over_floor": waves / floor,
    }
