"""`gemmpick.autotune`, and `learn` on the kernel that it returns."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from triton import Config
from triton.runtime.autotuner import Heuristics

from gemmpick import extras
from gemmpick.autotuning.learning.sampling import ArgumentValues, samples
from gemmpick.autotuning.storing_autotuner import StoringAutotuner
from gemmpick.core.errors import InputError
from gemmpick.experiments.api.inputs import File, within
from gemmpick.experiments.api.progress import QUIET, Progress
from gemmpick.experiments.api.results import TrainResult
from gemmpick.experiments.api.train import MOST_SEED
from gemmpick.experiments.api.tune import MOST_MINUTES
from gemmpick.files import check_destination


def autotune(
    configs: Sequence[Config],
    key: Sequence[str],
    prune_configs_by: dict[str, Any] | None = None,
    reset_to_zero: Sequence[str] | None = None,
    restore_value: Sequence[str] | None = None,
    pre_hook: Callable[..., object] | None = None,
    post_hook: Callable[..., object] | None = None,
    warmup: int | None = None,
    rep: int | None = None,
    use_cuda_graph: bool = False,
    do_bench: Callable[..., Any] | None = None,
    cache_results: bool = True,
    *,
    selector: File | None = None,
) -> Callable[[Any], AutotunedKernel]:
    """As `triton.autotune`, but it times few configs, once for each key, and none after `learn`.

    `selector` is a file that `learn` wrote, or an exported folder, to ship beside the kernel.
    """
    options = dict(locals())
    return lambda kernel: AutotunedKernel(kernel, **options)


class AutotunedKernel(StoringAutotuner):
    def learn(
        self,
        call: Callable[..., Any],
        values: ArgumentValues,
        *,
        minutes: float = 2,
        reference: Callable[..., Any] | None = None,
        tolerance: float | None = None,
        out: File | None = None,
        tracking_uri: str | None = None,
        seed: int = 0,
        timeout: float = 60,
        progress: Progress = QUIET,
    ) -> TrainResult:
        """Time the configs for `minutes`, train a selector, and install it for this card.

        `call` makes inputs, launches the kernel once and returns its output. `values` has a
        sequence for each of its arguments, or is a list of dicts of them. `reference` takes the
        same arguments. `out`, a file or an existing folder, gets a copy of the selector.
        """
        within("minutes", minutes, 0.001, MOST_MINUTES)
        within("timeout", timeout, 0.001, math.inf)
        within("tolerance", tolerance or 0, 0, math.inf)
        within("seed", seed, 0, MOST_SEED)
        if len(self.all_configs) < 2:
            raise InputError(f"{self.name} has one config, so there is nothing to learn")
        copies = [] if out is None else [Path(out)]
        for path in copies:
            check_destination("out", path / self.name if path.is_dir() else path, [])
        arguments = samples(values, seed)
        extras.require("gpu", "train")
        from gemmpick.autotuning.learning import run  # which loads pandas, XGBoost and MLflow

        request = run.LearningRequest(
            call, reference, tolerance, arguments, 60 * minutes, timeout, seed, tracking_uri, copies
        )
        try:
            return run.learn(self, request, progress)
        finally:
            self.forget()


# `triton.heuristics` above the decorator would hide the method. Other kernels still have none.
Heuristics.learn = property(lambda self: self.fn.learn)
