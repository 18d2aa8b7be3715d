"""What the model knows of a problem and an instance together: tiles, waves, waste and traffic."""

from collections import Counter
from collections.abc import Iterable, Sequence
from types import SimpleNamespace

import numpy as np

from gemmpick.core.dtypes import FULL_ALIGNMENT
from gemmpick.core.features import MANY, Features, Formulas, features_from, numbered
from gemmpick.core.formulas import Formula, ceil, divisor, floor, least, most, where
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import VENDOR_FAMILY, Instance
from gemmpick.core.problem import Problem
from gemmpick.core.quantities import Quantities
from gemmpick.core.steps import GPU, INSTANCE, PROBLEM, PROBLEM_INPUTS

# No kernel ends sooner than this, so times are compared with the roofline plus a launch.
_LAUNCH_US = 2.0
_MOST_WARPS_PER_SM = 64
_LINE_BYTES = 128
_IN_LARGE_CLUSTERS = 120.5 / 132  # of the SMs: an assumed 120 on an H100, and room for rounding
_USUAL_TILES = (
    *((64, side) for side in (8, 16, 32, 64, 96)),
    *((128, side) for side in (64, 96, 128, 160, 192, 256, 320)),
    (192, 192), (256, 96), (256, 144),
)  # fmt: skip
_VENDOR_TILES = (64, 64), (128, 128), (128, 256), (256, 128)
_FLOPS_PER_LOAD = 85  # under this, an SM waits for L2 and not for its matrix unit
_MARGIN_PER_DOUBLING = 0.02
_LARGE = Problem(2**20, 2**20, 2**20)  # its time is all arithmetic
# The parameters that say how an instance covers a problem, and their values where it has none.
_TILING = {
    "block_m": 128, "block_n": 128, "block_k": 64, "stages": 3, "warps": 4, "split_k": 1,
    "fill": MANY, "persistent": MANY, "cluster_m": 1, "cluster_n": 1, "tma": 0, "repack": 0,
    "entries": 1, "cells": 0, "least_steps": 1, "swap": 0, "option": 0, "algorithm": 0,
}  # fmt: skip
_MOST_FAMILIES = 32  # that get a feature each
# torch's own kernel states these in another way than ours do, and `splits` says what counts.
_SPLITTING = "param_split_k", "param_fill", "param_least_steps"
_LIBRARY = "cublaslt"
_LIBRARY_PIPELINE_BYTES, _MOST_LIBRARY_STAGES = 212 * 1024, 16
_L2_OVER_MEMORY = 2.0  # in bandwidth


def usual_flops(problems: Iterable[Problem]) -> float:
    return float(np.quantile([float(each.flops or 1) for each in problems], 0.99))


def features_for(instances: Sequence[Instance], gpu: Gpu, margin: float, usual: float) -> Features:
    """The vendor's `margin` grows with each doubling of the FLOPs past `usual`."""
    pair, parameters = Pair(gpu), _parameters(instances)
    named, terms = pair.features(parameters), pair.cost_terms()
    # Few giants are timed, and on them a tile that usually wins narrowly can outgrow the cache.
    doublings = sum(named["flops"] > usual * 2 ** (step + 0.5) for step in range(8))
    others = pair.mode(), named["floor_us"], margin + _MARGIN_PER_DOUBLING * doublings
    return features_from(parameters, named, terms, others)


def _parameters(instances: Sequence[Instance]) -> dict[str, np.ndarray]:
    """The numbers that describe each instance. Those named in `_TILING` are complete."""
    params = [instance.params for instance in instances]
    columns = {
        f"param_{name}": numbered([own.get(name) for own in params])
        for name in sorted({name for own in params for name in own})
    }
    for name, default in _TILING.items():
        given = columns.get(f"param_{name}", np.zeros(len(instances)))
        columns[name] = np.where(given > 0, given, default)
    families = np.array([instance.family for instance in instances])
    for family in sorted({VENDOR_FAMILY, _LIBRARY, *np.unique(families)[:_MOST_FAMILIES].tolist()}):
        columns[f"is_{family}"] = (families == family) * 1.0
    columns["shared_bytes"] = numbered([each.legality.shared_bytes for each in instances])
    # Identity invites memorising noise, so it is given only where parameters cannot stand for it.
    looks = Counter((instance.family, instance.settings) for instance in instances)
    columns["instance"] = numbered(
        [
            x.name if "block_m" not in own or looks[x.family, x.settings] > 1 else None
            for x, own in zip(instances, params, strict=True)
        ]
    )
    return columns


class Pair:
    """Formulas for a problem and an instance, with the rates of the card that was timed.

    The count of SMs and their shared memory stay open, for a card that borrows the selector.
    """

    def __init__(self, gpu: Gpu) -> None:
        problem = {name: Formula(PROBLEM, name) for name in PROBLEM_INPUTS}
        problem |= {size: most(problem[size], 1) for size in ("m", "n", "k", "batch")}
        self.given = SimpleNamespace(**problem)
        self.tile = SimpleNamespace(**{name: Formula(INSTANCE, name) for name in _TILING})
        self.is_vendor = Formula(INSTANCE, f"is_{VENDOR_FAMILY}")
        self.is_library = Formula(INSTANCE, f"is_{_LIBRARY}")
        # Where torch's kernel is not known, its library is taken to fit a tile to a thin problem.
        is_unknown = self.is_vendor * (self.tile.algorithm < 1)
        for side in "mn":
            fitted = least(ceil(problem[side] / 16) * 16, _TILING[f"block_{side}"])
            own = getattr(self.tile, f"block_{side}")
            setattr(self.tile, f"block_{side}", where(is_unknown, fitted, own))
        self._decode_option()
        is_plain_float32 = (problem["item_bytes"] > 2) * (1 - problem["tf32"])
        half, plain = (gpu.roofline_us(_LARGE._replace(dtype=x)) for x in ("float16", "float32"))
        # The time of a FLOP, in halves of that of a 16-bit one.
        self.flop_cost = where(is_plain_float32, 2 * plain / half, problem["item_bytes"])
        self.sms = Formula(GPU, "sms")
        self.bytes_per_us = gpu.bandwidth_gbs * 1e3
        self.sm_flops_per_us = gpu.tflops * 1e6 / gpu.sms
        self.problem = self._problem_features()
        self.both = self._tile_features()

    def _decode_option(self) -> None:
        """cuBLASLt packs three choices into its option, and takes as many stages as fit."""
        tile = self.tile
        pairs, tile.cooperative = floor(tile.option / 2), floor(tile.option / 4)
        tile.swap += tile.option - 2 * pairs
        tile.horizontal = pairs - 2 * tile.cooperative
        fitting = floor(_LIBRARY_PIPELINE_BYTES / _LINE_BYTES / (tile.block_m + tile.block_n))
        tile.stages = where(self.is_library, least(fitting, _MOST_LIBRARY_STAGES), tile.stages)

    def features(self, parameters: dict[str, np.ndarray]) -> Formulas:
        varied = (name for name, column in parameters.items() if np.ptp(column))
        left_out = {*_TILING, *_SPLITTING, "param_option", "param_swap", "param_stages"}
        own = {name: Formula(INSTANCE, name) for name in varied if name not in left_out}
        own |= {"swap": self.tile.swap, "stages": self.tile.stages}
        of_library = self._library_features() if f"is_{_LIBRARY}" in own else {}
        return self.problem | own | self.both | of_library

    def _problem_features(self) -> Formulas:
        given, sms = self.given, self.sms
        m, n, k, batch, item = given.m, given.n, given.k, given.batch, given.item_bytes
        features = {name: getattr(given, name) for name in Quantities._fields}
        sides = {
            "a": (m * k * item, where(given.a_by_rows, k, m) * item),
            "b": (n * k * item, where(given.b_by_rows, n, k) * item),
            "c": (m * n * given.out_bytes, n * given.out_bytes),
        }
        moved = (sides["a"][0] + sides["b"][0] + sides["c"][0]) * batch
        for name, (size, row) in sides.items():
            start = features[f"start_{name}"]
            features[f"line_{name}"] = least(divisor(ceil(row / start) * start), _LINE_BYTES)
            features[f"{name}_bytes"] = size * batch
            features[f"{name}_share"] = size * batch / moved
        flops = 2 * batch * m * n * k
        arithmetic_us = flops * self.flop_cost / 2 / (self.sm_flops_per_us * sms)
        floor_us = most(arithmetic_us, moved / self.bytes_per_us) + _LAUNCH_US
        return features | {
            "a_by_rows": given.a_by_rows,
            "b_by_rows": given.b_by_rows,
            "item_bytes": item,
            "dtype": most(given.dtype_code, 1),  # the two 16-bit floats run alike
            "flops": flops,
            "memory_speed": most(self.bytes_per_us / self.sm_flops_per_us),
            "bytes_moved": moved,
            "floor_us": floor_us,
            **{f"{side}_power": least(divisor(features[side]), 256) for side in "mnk"},
            "line_inputs": (m + n) / (m / features["line_a"] + n / features["line_b"]),
            "vector_all": least(given.vector_inputs, given.vector_c),
            "start_all": least(given.start_inputs, given.start_c),
            "waves_16x16": batch * ceil(m / 16) * ceil(n / 16) / sms,
            "arithmetic_share": arithmetic_us / floor_us,
            "waves_64x64": batch * ceil(m / 64) * ceil(n / 64) / sms,
            "waves_128x128": batch * ceil(m / 128) * ceil(n / 128) / sms,
            **{f"use_{a}x{b}": self._use(a, b) for a, b in _VENDOR_TILES},
            "ideal_over_floor": self._ideal_us() / floor_us,
            "intensity": m * n * k / (m * k + n * k + m * n),
            "m_over_n": m / n,
            "k_over_outputs": k / (batch * m * n),
            "short_side": least(m, n),
        }

    def _use(self, rows: int, columns: int) -> Formula:
        """The share of whole waves of this tile that is real output."""
        given = self.given
        waves = ceil(given.batch * ceil(given.m / rows) * ceil(given.n / columns) / self.sms)
        return given.batch * given.m * given.n / (waves * self.sms * (rows * columns))

    def _ideal_us(self) -> Formula:
        """The best that whole waves of any usual tile allow, which a vendor library comes near."""
        given = self.given
        work = [
            ceil(given.batch * ceil(given.m / rows) * ceil(given.n / columns) / self.sms)
            * max(rows * columns, _FLOPS_PER_LOAD * (rows + columns))
            for tile in _USUAL_TILES
            for rows, columns in dict.fromkeys((tile, tile[::-1]))
        ]
        return least(*work) * self.flop_cost * ceil(given.k / 64) * (64 / self.sm_flops_per_us)

    def _tile_features(self) -> Formulas:
        given, tile, sms, floor_us = self.given, self.tile, self.sms, self.problem["floor_us"]
        m, n, k, batch, item = given.m, given.n, given.k, given.batch, given.item_bytes
        # Whole clusters are launched, and one of four or more blocks leaves some SMs unused.
        tiles_m = ceil(m / (tile.block_m * tile.cluster_m)) * tile.cluster_m
        tiles_n = ceil(n / (tile.block_n * tile.cluster_n)) * tile.cluster_n
        usable_sms = where(tile.cluster_m * tile.cluster_n > 2, sms * _IN_LARGE_CLUSTERS, sms)
        # A block may take several batch entries, or a run of cells across rows and entries.
        tiles = where(
            tile.cells,
            ceil(batch * m * n / tile.block_n),
            ceil(batch / tile.entries) * tiles_m * tiles_n,
        )
        k_steps = ceil(k / tile.block_k)
        most_splits = most(floor(k_steps / tile.least_steps), 1)
        splits = least(tile.split_k, most_splits, most(2, floor(tile.fill * sms / tiles)))
        blocks, steps = tiles * splits, ceil(k_steps / splits)

        area = tile.block_m * tile.block_n * tile.entries
        step_bytes = (tile.block_m + tile.block_n) * tile.block_k * tile.entries * item
        shared = Formula(INSTANCE, "shared_bytes")
        fitting = floor(
            Formula(GPU, "shared_bytes") / where(shared, shared, step_bytes * tile.stages)
        )
        resident = least(most(fitting, 1), _MOST_WARPS_PER_SM / tile.warps, tile.persistent)
        per_sm, load = ceil(blocks / usable_sms), blocks / sms
        waves = ceil(per_sm / resident)
        arithmetic_us = (
            per_sm * steps * area * tile.block_k * (self.flop_cost / self.sm_flops_per_us)
        )
        traffic_us = per_sm * steps * step_bytes * (sms / self.bytes_per_us)
        used_m, used_n = m / (tiles_m * tile.block_m), n / (tiles_n * tile.block_n)
        return {
            "tiles_m": tiles_m,
            "tiles_n": tiles_n,
            "splits": splits,
            "blocks_per_sm": load,
            "sm_fill": load / per_sm,
            "busiest_blocks": per_sm,
            "resident_blocks": resident,
            "waves": waves,
            "wave_fill": load / (waves * resident),
            "used_m": used_m,
            "used_n": used_n,
            "used_tile": used_m * used_n,
            "used_k": k / (steps * splits * tile.block_k),
            "whole_tiles": floor(m / tile.block_m) * floor(n / tile.block_n) * batch / tiles,
            "k_steps": steps,
            "steps_per_stage": steps / tile.stages,
            "tile_area": area,
            "area_per_warp": area / tile.warps,
            "bytes_in_flight": step_bytes * tile.stages * least(load, resident),
            "arithmetic_over_floor": arithmetic_us / floor_us,
            "traffic_over_floor": traffic_us / floor_us,
            "partials_over_floor": (splits - 1)
            * (given.outputs * 8 / self.bytes_per_us / floor_us),
            "steps_over_floor": waves * steps / floor_us,
            "waves_over_floor": waves / floor_us,
        }

    def _library_features(self) -> Formulas:
        """What sets cuBLASLt's kernels apart: clusters, narrow tiles, and the order of tiles."""
        given, tile, problem, both = self.given, self.tile, self.problem, self.both
        floor_us, load = problem["floor_us"], both["blocks_per_sm"]
        real_tiles = ceil(given.m / tile.block_m) * ceil(given.n / tile.block_n)
        limits = self._limits_us()
        return {
            "algorithm": tile.algorithm,
            "cooperative": tile.cooperative,
            "horizontal": tile.horizontal,
            "cluster_blocks": tile.cluster_m * tile.cluster_n,
            "free_side": where(tile.swap, tile.block_m, tile.block_n),
            "fixed_side": where(tile.swap, tile.block_n, tile.block_m),
            "block_m_power": least(divisor(tile.block_m), 64),
            "block_n_power": least(divisor(tile.block_n), 64),
            "busiest_on_all_sms": ceil(load),
            "cluster_fill": real_tiles / (both["tiles_m"] * both["tiles_n"]),
            "inner_tiles": where(tile.horizontal, both["tiles_m"], both["tiles_n"]),
            "inner_bytes": where(tile.horizontal, problem["a_bytes"], problem["b_bytes"]),
            **{f"{name}_over_floor": us / floor_us for name, us in limits.items()},
            "limit_over_floor": most(*limits.values()) / floor_us,
        }

    def _limits_us(self) -> Formulas:
        """The times that the matrix unit, an SM's loads and all reads of L2 would each take."""
        given, tile, both = self.given, self.tile, self.both
        depth = both["k_steps"] * tile.block_k
        # Under 64 columns, the matrix unit waits for shared memory.
        waiting = most(1, 0.5 + 32 / where(tile.swap, tile.block_m, tile.block_n))
        flops = both["busiest_blocks"] * depth * both["tile_area"] * waiting
        rows, columns = least(tile.block_m, given.m), least(tile.block_n, given.n)
        line_us = depth * (given.item_bytes * self.sms / (_L2_OVER_MEMORY * self.bytes_per_us))
        # The blocks of a cluster share their loads.
        shared = rows / tile.cluster_n + columns / tile.cluster_m
        return {
            "matrix": flops * (self.flop_cost / self.sm_flops_per_us),
            "loads": both["busiest_blocks"] * (rows + columns) * line_us * 0.5,
            "l2": both["blocks_per_sm"] * shared * line_us,
        }

    def mode(self) -> Formula:
        """Which of an instance's binaries runs, as far as that changes its main loop."""
        given = self.given
        narrow = (given.vector_a < FULL_ALIGNMENT) + 2 * (given.vector_b < FULL_ALIGNMENT)
        narrow += 3 * (given.vector_inputs < 4)  # under four bytes, loads are not pipelined
        # A vendor has other kernels for each alignment and width, and for row-wise scales.
        doublings = sum(self.problem["vector_all"] > size for size in (1, 2, 4, 8))
        wide = doublings + 5 * (given.item_bytes > 2)
        vendors = where(given.item_bytes < 2, 10 + given.scale, wide)
        vendors = where(self.tile.algorithm, 13 + (given.item_bytes > 2), vendors)
        libraries = 8 + self.is_library * (given.item_bytes < 2) + 2 * self.tile.cooperative
        ours = where(self.is_library, libraries, where(self.tile.tma, 0, narrow))
        return where(self.is_vendor, vendors, ours) + 16 * given.tf32

    def cost_terms(self) -> dict[str, list[Formula | float]]:
        """Counts of what takes time on the busiest SM, by the part of the cost that they make."""
        given, tile, problem, both = self.given, self.tile, self.problem, self.both
        waves, steps, splits = both["waves"], both["k_steps"], both["splits"]
        blocks, floor_us = both["busiest_blocks"], problem["floor_us"]
        work = blocks * steps
        rows, columns = (
            given.m / ceil(given.m / tile.block_m),
            given.n / ceil(given.n / tile.block_n),
        )
        depth = blocks * given.k / splits
        read_a, read_b, written = rows * depth, columns * depth, blocks * rows * columns
        narrow_c, single_c = given.vector_c < FULL_ALIGNMENT, given.vector_c < 4
        copied_a = tile.repack * (given.start_a < FULL_ALIGNMENT)
        copied_b = tile.repack * (given.start_b < FULL_ALIGNMENT)
        memory_a, memory_b, memory_c = (problem[f"{x}_bytes"] / self.bytes_per_us for x in "abc")
        astride_a, astride_b, astride_c = (
            (problem[f"line_{x}"] < 128) + (problem[f"line_{x}"] < 32) for x in "abc"
        )
        limits = list(self._limits_us().values())
        area, cluster = both["tile_area"], tile.cluster_m * tile.cluster_n
        return {
            "fixed": [1.0, area, cluster],
            "loop": [waves * steps, work, both["blocks_per_sm"] * steps],
            "limits": [*limits, most(*limits), most(*limits, floor_us - _LAUNCH_US)],
            "memory": [memory_a, memory_b, memory_c],
            "other": [
                waves, blocks, least(steps, tile.stages),
                read_a, read_b, read_a * astride_a, read_b * astride_b,
                written, written * narrow_c, blocks * narrow_c, written * astride_c,
                written * single_c, blocks * single_c, work * (given.vector_inputs < 8),
                splits * given.outputs * (splits > 1), 1 - 1 / splits, splits,
                given.bias, given.bias * waves,
                copied_a * memory_a, copied_b * memory_b, copied_a + copied_b,
                work * (1 - given.a_by_rows), work * given.b_by_rows, work * (1 - given.fast_accum),
                floor_us, floor_us * problem["ideal_over_floor"],
                floor_us * most(both["arithmetic_over_floor"], 1),
            ],
        }  # fmt: skip
