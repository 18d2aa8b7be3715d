"""`gemmpick.autotune`: a user's kernel, joined to its stored timings."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from triton import Config, __version__

from gemmpick.core.key import Key
from gemmpick.experiments.user_selectors import card_key
from gemmpick.kernels.user.tuner import StoringAutotuner
from gemmpick.problem import Gpu
from gemmpick.selector.installed import data_folder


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
) -> Callable[[Any], AutotunedKernel]:
    """As `triton.autotune`, but a key that one process has timed is never timed again."""
    options = dict(locals())
    return lambda kernel: AutotunedKernel(kernel, **options)


class AutotunedKernel(StoringAutotuner):
    def timings_folder(self, gpu: Gpu) -> Path:
        version = f"{self.digests['source']}-{self.digests['configs']}-triton-{__version__}"
        return Path(data_folder(), "kernels", self.name, card_key(gpu), version)

    def predicted_order(self, key: Key, configs: Sequence[Config]) -> list[Config]:
        return []
