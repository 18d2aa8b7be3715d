"""A cost model for each instance: a fixed time, plus so much for each wave, step and byte.

Non-negative rates are fitted to the timings. They carry over to unseen sizes far better than
trees do, and leave XGBoost to learn what they miss.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.optimize import nnls
from threadpoolctl import threadpool_limits

from gemmpick.models.features import Columns, parameter
from gemmpick.models.timings import Timings
from gemmpick.problem import FULL_ALIGNMENT, Gpu

_MODES = 32
_FEWEST_ROWS = 10
_RIDGE = 0.02
_FIXED, _LOOP, _MEMORY = slice(0, 1), slice(1, 4), slice(4, 7)


@dataclass(frozen=True)
class CostModel:
    rates: np.ndarray  # by instance, mode and term; NaN where too little was timed

    @classmethod
    def fit(cls, pairs: Columns, instance_at: np.ndarray, timings: Timings, gpu: Gpu) -> CostModel:
        terms, groups = _terms(pairs, gpu), instance_at * _MODES + _mode(pairs)
        times = timings.time_us[timings.timed]
        weights = np.sqrt(0.05 + timings.efficiency[timings.timed] ** 2)
        rates = np.full((len(timings.instances) * _MODES, terms.shape[1]), np.nan, np.float32)
        order = np.argsort(groups, kind="stable")
        with threadpool_limits(1, "blas"):
            for rows in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
                if len(rows) >= _FEWEST_ROWS:
                    rates[groups[rows[0]]] = _rates(terms[rows] / times[rows, None], weights[rows])
        return cls(rates.reshape(len(timings.instances), _MODES, -1))

    def estimate(self, pairs: Columns, instance_at: np.ndarray, gpu: Gpu) -> np.ndarray:
        """log(time / floor)"""
        return _relative(self._costs(pairs, instance_at, gpu).sum(axis=1), pairs)

    def columns(self, pairs: Columns, instance_at: np.ndarray, gpu: Gpu) -> Columns:
        costs = self._costs(pairs, instance_at, gpu)
        total = costs.sum(axis=1)
        parts = {"fixed_share": _FIXED, "loop_share": _LOOP, "memory_share": _MEMORY}
        shares = {name: costs[:, at].sum(axis=1) / (total + 1e-9) for name, at in parts.items()}
        return {"estimate": _relative(total, pairs)} | shares

    def _costs(self, pairs: Columns, instance_at: np.ndarray, gpu: Gpu) -> np.ndarray:
        return _terms(pairs, gpu) * self.rates[instance_at, _mode(pairs)]


def _relative(total_us: np.ndarray, pairs: Columns) -> np.ndarray:
    return np.log(np.maximum(total_us, 1e-3) / pairs["floor_us"])


def _rates(relative_terms: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Least squares of the relative error."""
    system = relative_terms * weights[:, None]
    scale = np.maximum(system.max(axis=0), 1e-12)
    system = np.vstack([system / scale, _RIDGE * np.eye(len(scale))])
    target = np.concatenate([weights, np.zeros(len(scale))])
    return nnls(system, target, maxiter=10_000)[0] / scale


def _mode(pairs: Columns) -> np.ndarray:
    """Which of an instance's binaries runs, as far as that changes its main loop."""
    narrow = (pairs["vector_a"] < FULL_ALIGNMENT) + 2 * (pairs["vector_b"] < FULL_ALIGNMENT)
    # Under four bytes, loads are not pipelined.
    narrow += 3 * (pairs["vector_inputs"] < 4)
    own = np.where(parameter(pairs, "tma", 0), 0, narrow)
    # A vendor has other kernels for each alignment and width, and for row-wise scales.
    width = np.where(pairs["item_bytes"] == 1, 2, np.minimum(pairs["item_bytes"] // 4, 1))
    vendors = np.where(width == 2, pairs["scale"], np.log2(pairs["vector_all"])) + 5 * width
    return (np.where(pairs["vendor"], vendors, own) + 16 * pairs["tf32"]).astype(int)


@np.errstate(over="ignore", invalid="ignore")  # sizes far past any card's are capped at the end
def _terms(pairs: Columns, gpu: Gpu) -> np.ndarray:
    """Counts of what takes time, on the busiest SM. An instance with no tile gets a usual one."""
    m, n, k, batch, item = (pairs[name] for name in ("m", "n", "k", "batch", "item_bytes"))
    param = partial(parameter, pairs)
    block_m, block_n, block_k = param("block_m", 128), param("block_n", 128), param("block_k", 64)
    tiles_m, tiles_n = np.ceil(m / block_m), np.ceil(n / block_n)
    splits = np.fmax(pairs["splits"], 1)
    load = batch * tiles_m * tiles_n * splits / gpu.sms
    blocks = np.fmax(pairs["busiest_blocks"], np.ceil(load))
    steps = np.ceil(np.ceil(k / block_k) / splits)
    waves = np.fmin(pairs["waves"], blocks)
    work = blocks * steps
    read_a, read_b = blocks * m / tiles_m * k / splits, blocks * n / tiles_n * k / splits
    written = blocks * m / tiles_m * n / tiles_n
    narrow_c, single_c = pairs["vector_c"] < FULL_ALIGNMENT, pairs["vector_c"] < 4
    under_eight = pairs["vector_inputs"] < 8
    copied_a, copied_b = (param("repack", 0) * (pairs[f"start_{x}"] < FULL_ALIGNMENT) for x in "ab")
    memory_a, memory_b, memory_c = (pairs[f"{x}_bytes"] / gpu.bandwidth_gbs for x in "abc")
    astride_a, astride_b, astride_c = (
        (pairs[f"line_{x}"] < 128).astype(np.float32) + (pairs[f"line_{x}"] < 32) for x in "abc"
    )
    arithmetic = work * block_m * block_n * block_k * item * (gpu.sms / gpu.tflops / 1e6)
    floor, bias = pairs["floor_us"], pairs["bias"]
    terms = (
        np.ones_like(m), waves * steps, work, load * steps, memory_a, memory_b, memory_c,
        waves, blocks, np.minimum(steps, param("stages", 4)),
        read_a, read_b, read_a * astride_a, read_b * astride_b,
        written, written * narrow_c, blocks * narrow_c, written * astride_c,
        written * single_c, blocks * single_c, work * under_eight,
        splits * pairs["outputs"] * (splits > 1), np.log2(splits), bias, bias * waves,
        copied_a * memory_a, copied_b * memory_b, copied_a + copied_b,
        work * (1 - pairs["a_row_major"]), work * pairs["b_row_major"],
        work * (1 - pairs["fast_accum"]),
        floor, floor * pairs["ideal_over_floor"], np.maximum(arithmetic, floor),
    )  # fmt: skip
    return np.fmin(np.array(terms, np.float32).T, 1e30)
