"""`gemmpick.autotune`: a user's kernel, joined to its stored timings and its selector."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, cast

from triton import Config, __version__

from gemmpick import extras
from gemmpick.autotuning.identity import FAMILY, instance_of
from gemmpick.autotuning.learning.sampling import ArgumentValues, samples
from gemmpick.autotuning.tuner import StoringAutotuner, current_gpu
from gemmpick.core.errors import InputError
from gemmpick.core.gpu import Gpu
from gemmpick.core.key import Key
from gemmpick.core.problem import Problem
from gemmpick.experiments.api.inputs import File, within
from gemmpick.experiments.api.progress import QUIET, Progress
from gemmpick.experiments.api.results import TrainResult
from gemmpick.experiments.api.train import MOST_SEED
from gemmpick.experiments.api.tune import MOST_MINUTES
from gemmpick.files import check_destination
from gemmpick.selector import Selector, cards, load
from gemmpick.selector.installed import data_folder
from gemmpick.tune.user_selectors import card_key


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
    """As `triton.autotune`, but no key is timed twice, and after `learn` none is timed at all.

    `selector` is a file that `learn` wrote, to ship beside the kernel.
    """
    options = dict(locals())
    return lambda kernel: AutotunedKernel(kernel, **options)


class AutotunedKernel(StoringAutotuner):
    def __init__(self, fn: Any, selector: File | None, **options: Any) -> None:
        super().__init__(fn, **options)
        self._shipped = None if selector is None else Path(selector).absolute()
        self._selectors: dict[Gpu, Selector | None] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_selectors": {}}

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
        same arguments. `out` gets a copy of the selector.
        """
        within("minutes", minutes, 0.001, MOST_MINUTES)
        within("timeout", timeout, 0.001, math.inf)
        within("tolerance", tolerance or 0, 0, math.inf)
        within("seed", seed, 0, MOST_SEED)
        if len(self.configs) < 2:
            raise InputError(f"{self.name} has one config, so there is nothing to learn")
        copies = [] if out is None else [Path(out)]
        for path in copies:
            check_destination("out", path, [])
        arguments = samples(values, seed)
        extras.require("gpu", "train")
        from gemmpick.autotuning.learning import run as learning

        request = learning.LearningRequest(
            call, reference, tolerance, arguments, 60 * minutes, timeout, seed, tracking_uri
        )
        try:
            return learning.learn(self, request, lambda gpu: [self._path(gpu), *copies], progress)
        finally:
            self._selectors.clear()
            self.cache.clear()

    def timings_folder(self, gpu: Gpu) -> Path:
        return self._path(gpu).parent / f"{self.digest}-triton-{__version__}"

    def predicted_order(self, key: Key, configs: Sequence[Config]) -> list[Config]:
        if (selector := self._selector()) is None:
            return []
        by_name = {instance_of(config).name: config for config in configs}
        ranked = selector.ranking(cast(Problem, key)) if key.names == selector.file.keys else []
        if not ranked:
            unlearnt = key.kind[1]
            self.warn_once(f"{self.name} is tuned where `learn` saw no such key: {unlearnt}")
        return [by_name[each.name] for each in ranked if each.name in by_name]

    def rejected(self) -> set[str]:
        instances = selector.file.instances if (selector := self._selector()) else ()
        return {each.name for each in instances if each.legality.kinds == ()}

    def _path(self, gpu: Gpu) -> Path:
        folder = Path(data_folder(), "kernels", self.name, card_key(gpu))
        return folder / f"selector-{self.digest}.json"

    def _selector(self) -> Selector | None:
        if (gpu := current_gpu()) not in self._selectors:
            self._selectors[gpu] = self._loaded(gpu)
        return self._selectors[gpu]

    def _loaded(self, gpu: Gpu) -> Selector | None:
        """The installed one, or else the shipped one. Warns if there are some and none fits."""
        own, reasons = self._path(gpu), []
        for path in filter(None, (own if own.is_file() else None, self._shipped)):
            try:
                selector = load(path)
            except (InputError, OSError) as error:
                reasons.append(str(error))
                continue
            if selector.file.about.get("family_digests") != {FAMILY: self.digest}:
                reasons.append(f"{path} is for another source or other configs")
            elif not cards.is_same(gpu, selector.file.gpu):
                reasons.append(f"{path} is for the {selector.file.gpu.name}")
            else:
                return selector
        if not reasons and any(own.parents[1].glob("*/selector-*.json")):
            reasons.append("its selector is for another source, other configs or another card")
        if reasons:
            self.warn_once(f"{self.name} is tuned until `learn` is run again: {'; '.join(reasons)}")
        return None
