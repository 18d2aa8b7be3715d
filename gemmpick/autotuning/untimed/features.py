"""The model's inputs: what follows on an H100 or H200 from the facts of a launch."""

from collections.abc import Mapping, Sequence

import numpy as np

Facts = Mapping[str, float]
Columns = dict[str, np.ndarray]

_SMS, _SHARED_BYTES, _REGISTERS, _WARPS, _BLOCKS = 132, 232448, 65536, 64, 32
_BOOKKEEPING_REGISTERS = 24  # of a thread, for its addresses and counters
_LARGEST_LOG_ESTIMATE = 1.5


def features_of(launches: Sequence[Facts]) -> Columns:
    """For the configs of one call. A name that ends in `_ratio` is over the least among them."""
    facts = {name: np.array([each[name] for each in launches], float) for name in launches[0]}
    found = facts | _of_a_thread(facts)
    found |= _of_an_sm(found)
    found |= _microseconds(found)
    return found | {f"{name}_ratio": (x + 1e-3) / (x + 1e-3).min() for name, x in found.items()}


def log_estimates(features: Columns) -> np.ndarray:
    """A rough count of each config's time over the least, which the trees correct."""
    return np.log(features["total_us_ratio"]).clip(max=_LARGEST_LOG_ESTIMATE)


def _of_a_thread(x: Columns) -> Columns:
    warps, threads = x["num_warps"], 32 * x["num_warps"]
    # Hopper's fast products need four warps to every 64 rows, and read shared memory directly.
    has_wgmma = (x["dot_rows"] >= 64) & (warps >= 4)
    live = np.where(
        has_wgmma, x["live_computed_bytes"], x["live_bytes"] + x["dot_operand_bytes"] / 2
    )
    registers = live / 4 / threads + _BOOKKEEPING_REGISTERS
    allowed = np.minimum(x["maxnreg"], _REGISTERS / threads)
    shares = "largest_load", "largest_store", "largest_tile", "largest_reduction", "dot_output"
    return {f"thread_{name}": x[name] / threads for name in (*shares, "code_elements")} | {
        "thread_carried_bytes": x["carried_bytes"] / threads,
        "thread_bytes_a_load": x["loaded_bytes"] / np.maximum(x["loads"], 1) / threads,
        "thread_bytes": (x["loaded_bytes"] + x["stored_bytes"]) / threads,
        "registers": np.minimum(registers, allowed),
        "register_pressure": registers / allowed,
        "has_wgmma": 1.0 * has_wgmma,
        "thread_live_bytes": x["live_bytes"] / threads,
        "thread_elements_an_operation": x["elementwise"] / np.maximum(x["operations"], 1) / threads,
        "barriers": (warps > 1)
        * (x["column_reductions"] + x["scanned"] / np.maximum(x["largest_tile"], 1)),
        "reduction_warps": np.minimum(x["longest_reduction"] / 256, warps),
        "dot_rows_a_warp": x["dot_rows"] / warps,
        "run_bytes": x["loaded_bytes"] / np.maximum(x["loaded_lines"], 1),
        "stages_in_use": np.where(x["loop_dot_loaded_bytes"], x["num_stages"], 0),
        "stages_a_trip": x["num_stages"] / np.maximum(x["longest_loop"], 1),
        "flops_a_byte": x["dot_flops"] / np.maximum(x["loaded_bytes"], 1),
    }


def _of_an_sm(x: Columns) -> Columns:
    warps, copies = x["num_warps"], x["num_stages"] - 1 + x["has_wgmma"]
    shared = np.maximum(x["dot_operand_bytes"], x["loop_dot_loaded_bytes"] * copies)
    limits = _SHARED_BYTES / (shared + 1024), _REGISTERS / (32 * warps * x["registers"])
    blocks = np.floor(np.minimum.reduce([*limits, _WARPS / warps])).clip(1, _BLOCKS)
    offered = np.maximum(x["programs"], 1) / _SMS
    resident, waves = np.minimum(blocks, offered), offered / blocks
    in_flight = np.maximum(x["loop_dot_loaded_bytes"] * copies, x["largest_load"] * 2)
    return {
        "shared_bytes": shared,
        "blocks": blocks,
        "resident_blocks": resident,
        "resident_warps": resident * warps,
        "offered_warps": offered * warps,
        "waves": waves,
        "wave_fill": waves / np.ceil(waves),
        "bytes_in_flight": resident * in_flight,
    }


def _microseconds(x: Columns) -> Columns:
    """What each unit of the busiest SM would take alone, at rough rates for a microsecond."""
    programs = np.ceil(np.maximum(x["programs"], 1) / _SMS)
    matrix_rate = np.where(x["has_wgmma"], 6e6, 3e6)
    scalar = x["elementwise"] + 4 * (x["transcendental"] + x["reduced"] + 2 * x["scanned"])
    steps = x["loads"] / np.maximum(x["stages_in_use"], 1) + x["dots"] / 4 + x["reductions"] / 4
    parts = {
        "memory_us": x["tensor_bytes"] / 3e6,
        "traffic_us": programs * 32 * (x["loaded_sectors"] + x["stored_sectors"]) / 5e4,
        "matrix_us": programs * (x["dot_flops"] + x["wide_dot_flops"]) / matrix_rate,
        "scalar_us": programs * scalar / 2e5,
        "waiting_us": np.ceil(x["waves"]) * (1 + 0.3 * steps),
    }
    total = np.add.reduce(list(parts.values()))
    return parts | {f"{name}_share": us / total for name, us in parts.items()} | {"total_us": total}
