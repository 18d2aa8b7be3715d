"""Choosing the config for a new key: from stored timings, else by the selector, else by timing."""

import math
import time
from collections.abc import Mapping
from typing import NamedTuple

import torch
import triton
from triton import Config

from gemmpick.autotuning import stored_timings
from gemmpick.autotuning.call import KernelCall, Milliseconds, cannot_run, milliseconds
from gemmpick.autotuning.fingerprint import fingerprint_of
from gemmpick.autotuning.identity import configs_by_name
from gemmpick.autotuning.store import KernelStore
from gemmpick.autotuning.stored_timings import KeyTimings
from gemmpick.core.errors import InputError
from gemmpick.core.key import Key

# Before 3.8, Triton times even the only config that pruning leaves, and so resets before it.
_RESETS_ONLY_CONFIG = tuple(map(int, triton.__version__.split(".")[:2])) < (3, 8)

Candidates = Mapping[str, Config]  # by name


class ConfigChoice(NamedTuple):
    order: list[Config]  # best first; the first that can run is used
    resets: bool  # whether Triton would apply `reset_to_zero` before this launch
    is_final: bool = True  # otherwise the key's next call chooses again
    timings: dict[Config, Milliseconds] | None = None  # where the order is by time
    seconds: float | None = None  # spent on timing


def choose(call: KernelCall, pruned: list[Config], store: KernelStore) -> ConfigChoice:
    rejected, key, can_time = store.rejected(), call.key(), not _is_capturing()
    configs = {name: each for name, each in configs_by_name(pruned).items() if name not in rejected}
    if not configs:
        name = call.tuner.base_fn.__name__
        raise InputError(f"each config that pruning leaves {name} failed in `learn`")
    resets = can_time and (len(pruned) > 1 or _RESETS_ONLY_CONFIG)
    if len(configs) == 1:
        return ConfigChoice(list(configs.values()), resets)

    stored_key = key if call.tuner.cache_results else None
    times = _stored_times(call, configs, stored_key, store) if stored_key else {}
    if configs.keys() <= times.keys() and any(math.isfinite(times[name][0]) for name in configs):
        return _by_time(configs, times, resets)
    ranks = {name: rank for rank, name in enumerate(store.predicted_order(key) if key else ())}
    if configs.keys() & ranks.keys():
        order = sorted(configs, key=lambda name: ranks.get(name, math.inf))
        return ConfigChoice([configs[name] for name in order], resets)
    if not can_time:
        store.warn_once(
            "runs an untuned config in a CUDA graph, since nothing can be timed during a capture. "
            "Call it once beforehand"
        )
        return ConfigChoice(list(configs.values()), resets, is_final=False)

    began = time.monotonic()
    times = _timed(call, configs, times)
    if stored_key:
        timings = KeyTimings(times, fingerprint_of(call, configs))
        stored_timings.write(store.timings_folder(), stored_key, timings)
    return _by_time(configs, times, resets)._replace(seconds=time.monotonic() - began)


def _stored_times(
    call: KernelCall, configs: Candidates, key: Key, store: KernelStore
) -> dict[str, Milliseconds]:
    """Empty if the configs are now launched otherwise than when they were timed."""
    folder = store.timings_folder()
    if (stored := stored_timings.read(folder, key)) is None:
        return {}
    fingerprint = fingerprint_of(call, configs)
    if stored.fingerprint is None:  # so that a later change is noticed
        stored_timings.write(folder, key, stored._replace(fingerprint=fingerprint))
    return {} if fingerprint.has_changed_since(stored.fingerprint) else stored.milliseconds


def _timed(
    call: KernelCall, configs: Candidates, known: Mapping[str, Milliseconds]
) -> dict[str, Milliseconds]:
    """`known`, with a time for each config that has none."""
    times, errors = dict(known), []
    for name, config in configs.items():
        if math.isinf(times.setdefault(name, [math.inf])[0]):
            try:
                times[name] = milliseconds(call.tuner, call.trial(config))
            except Exception as error:
                if not cannot_run(error):
                    raise
                errors.append(error)
    if len(errors) == len(configs):
        raise errors[0]
    return times


def _by_time(configs: Candidates, times: Mapping[str, Milliseconds], resets: bool) -> ConfigChoice:
    """What could not run when it was timed comes last: it may run with other arguments."""
    timings = {config: times[name] for name, config in configs.items()}
    return ConfigChoice(sorted(timings, key=timings.__getitem__), resets, timings=timings)


def _is_capturing() -> bool:
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
