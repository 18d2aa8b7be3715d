"""Choosing the config for a new key: from what is stored or shipped, else by timing a few."""

import math
import time
from collections.abc import Mapping
from typing import NamedTuple

import torch
from triton import Config

from gemmpick.autotuning import exported, settings, stored_timings
from gemmpick.autotuning.account import How
from gemmpick.autotuning.call import KernelCall, Medians, Milliseconds, cannot_run
from gemmpick.autotuning.compiling import compile_at_once
from gemmpick.autotuning.fingerprint import fingerprint_of
from gemmpick.autotuning.identity import configs_by_name
from gemmpick.autotuning.ordering import likeliest_first
from gemmpick.autotuning.prior import prior_order
from gemmpick.autotuning.store import KernelStore
from gemmpick.autotuning.stored_timings import KeyTimings, medians_of
from gemmpick.autotuning.timing import time_config
from gemmpick.core.errors import InputError
from gemmpick.files import check_destination

SHORTLIST = 8  # configs that are compiled together and timed
_ENOUGH_THAT_RAN = 3  # with fewer, the next configs are timed too

Times = Mapping[str, Milliseconds]  # by the config's name


class ConfigChoice(NamedTuple):
    order: list[Config]  # best first; the first that can run is used
    how: How
    timings: dict[Config, Milliseconds] | None = None  # where the order is by time
    seconds: float | None = None  # spent on compiling and timing


class ConfigChooser:
    """For one call. With `stores`, timings are read from the data folder and written to it."""

    def __init__(
        self, call: KernelCall, pruned: list[Config], store: KernelStore, stores: bool
    ) -> None:
        self._predicts = settings.mode() is settings.Mode.PREDICT
        self._call, self._store, self._key = call, store, call.key()
        self._stored_key = self._key if stores and not self._predicts else None
        self._export = settings.export_folder() if self._key else None
        named, rejected = configs_by_name(pruned), store.rejected()
        self._configs = {name: each for name, each in named.items() if name not in rejected}
        if not self._configs:
            name = call.tuner.base_fn.__name__
            raise InputError(f"each config that pruning leaves {name} failed in `learn`")

    def choose(self, may_time: bool) -> ConfigChoice:
        if len(self._configs) == 1:
            return ConfigChoice(list(self._configs.values()), How.ONLY)
        if self._export:
            check_destination("GEMMPICK_AUTOTUNE_EXPORT", self._store.timings_in(self._export), [])
        if self._suffices(times := self._stored_times()):
            return self._by_time(times, How.STORED)
        if not self._export and (learnt := self._learnt()):
            return learnt
        if self._predicts:
            return self._in_order(self._likeliest(), How.PREDICTED)
        if is_capturing():
            self._store.warn_once(
                "runs an untuned config in a CUDA graph, since nothing can be timed during a "
                "capture. Call it once beforehand"
            )
            return ConfigChoice(list(self._configs.values()), How.UNTUNED)
        if not may_time:
            return self._in_order(self._likeliest(), How.UNTUNED)

        began = time.monotonic()
        times_all = self._export or len(self._configs) <= SHORTLIST
        times = self._timed(list(self._configs) if times_all else self._likeliest(), times)
        if self._stored_key and self._suffices(times):
            timings = KeyTimings(times, fingerprint_of(self._call, self._among(times)))
            stored_timings.write(self._store.timings_folder(), self._stored_key, timings)
            self._store.local_times()[self._stored_key] = medians_of(times)
        return self._by_time(times, How.TIMED)._replace(seconds=time.monotonic() - began)

    def _stored_times(self) -> Times:
        """Empty if the configs are now launched otherwise than when they were timed."""
        folder, key = self._store.timings_folder(), self._stored_key
        if key is None or (stored := stored_timings.read(folder, key)) is None:
            return {}
        fingerprint = fingerprint_of(self._call, self._among(stored.milliseconds))
        if stored.fingerprint is None:  # so that a later change is noticed
            stored_timings.write(folder, key, stored._replace(fingerprint=fingerprint))
        return {} if fingerprint.has_changed_since(stored.fingerprint) else stored.milliseconds

    def _learnt(self) -> ConfigChoice | None:
        """By the shipped timings of this very key, or else by a selector."""
        if self._key is None:
            return None
        if self._among(shipped := self._store.shipped_times().get(self._key, {})):
            return self._in_order(self._fastest_first(shipped), How.SHIPPED)
        ranked = self._store.predicted_order(self._key, shipped_only=self._predicts)
        if names := [name for name in ranked if name in self._configs]:
            return self._in_order([*names, *sorted(self._configs)], How.SELECTOR)
        return None

    def _likeliest(self) -> list[str]:
        """A prediction reads nothing from the data folder, which may differ between ranks."""
        local = self._store.local_times() if self._stored_key else {}
        prior = prior_order(self._call, self._configs)
        return likeliest_first(prior, self._key, self._store.shipped_times() | local)

    def _timed(self, likeliest: list[str], known: Times) -> dict[str, Milliseconds]:
        """`known`, with the times of the likeliest configs. If none runs, the launch says why."""
        times = dict(known)
        waiting = [name for name in likeliest if name not in self._that_ran(known)]
        size = len(self._configs) if self._export else SHORTLIST
        for first in range(0, len(waiting), size):
            batch = self._among(dict.fromkeys(waiting[first : first + size]))
            compile_at_once(self._call, list(batch.values()))
            for name, config in batch.items():
                try:
                    times[name] = time_config(self._call, config)
                except Exception as error:
                    if not cannot_run(error):
                        raise
                    times[name] = [math.inf]
            if self._suffices(times):
                break
        return times

    def _suffices(self, times: Times) -> bool:
        """What is exported serves many users, so every config is then timed."""
        ran = len(self._that_ran(times))
        if self._configs.keys() <= times.keys():
            return ran > 0
        return ran >= _ENOUGH_THAT_RAN and not self._export

    def _by_time(self, times: Times, how: How) -> ConfigChoice:
        medians = medians_of({name: times[name] for name in self._among(times)})
        if self._export and self._key and self._suffices(times):
            exported.add(self._store.timings_in(self._export), self._key, medians)
        timings = {config: times[name] for name, config in self._among(times).items()}
        return self._in_order(self._fastest_first(medians), how)._replace(timings=timings)

    def _fastest_first(self, medians: Medians) -> list[str]:
        """What could not run when it was timed comes last: it may run with other arguments."""
        ran = (name for name in medians if name in self._configs and medians[name] < math.inf)
        others = sorted(self._configs, key=lambda name: (name in medians, name))
        return sorted(ran, key=medians.__getitem__) + others

    def _that_ran(self, times: Times) -> list[str]:
        return [name for name in self._among(times) if math.isfinite(times[name][0])]

    def _among(self, names: Mapping[str, object]) -> dict[str, Config]:
        """In the order of the kernel's own list, in which Triton times them."""
        return {name: config for name, config in self._configs.items() if name in names}

    def _in_order(self, names: list[str], how: How) -> ConfigChoice:
        return ConfigChoice([self._configs[name] for name in dict.fromkeys(names)], how)


def is_capturing() -> bool:
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
