"""Triton's autotuner, with timings that outlive the process, and safe on any thread."""

from __future__ import annotations

import math
import threading
import time
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import triton
from triton import Config
from triton.errors import TritonError
from triton.runtime.autotuner import Autotuner

from gemmpick.autotuning import stored_timings
from gemmpick.autotuning.identity import digest_of, instance_of, key_of, source_digest
from gemmpick.core.errors import InputError
from gemmpick.core.gpu import Gpu
from gemmpick.core.key import Key
from gemmpick.kernels.card import describe

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]

INTERPRETER = Gpu("Triton interpreter", 0, 1, 0, 0, 0, 0.0, 0.0)
# One for all kernels: two that were timed at once would slow each other.
_tuning = threading.RLock()
_dtype_text = cache(str)
_interceptors: dict[str, Callable[..., Any]] = {}  # by the kernel's digest


@contextmanager
def intercepted(digest: str, instead: Callable[..., Any]) -> Iterator[None]:
    """Launches of that kernel go to `instead(kernel, args, kwargs)`."""
    _interceptors[digest] = instead
    try:
        yield
    finally:
        del _interceptors[digest]


def current_gpu() -> Gpu:
    return INTERPRETER if triton.knobs.runtime.interpret else describe(torch.cuda.current_device())


def cannot_run(error: BaseException) -> bool:
    """Whether a config failed to compile or to fit, which leaves the card as it was."""
    return isinstance(error, TritonError) or "PassManager::run failed" in str(error)


class StoringAutotuner(Autotuner):
    """A subclass, because torch.compile recognises an autotuned kernel by its class."""

    def __init__(self, fn: Any, configs: Sequence[Config], key: Sequence[str], **options: Any):
        super().__init__(fn, fn.arg_names, configs, key, **options)
        self.name: str = self.base_fn.__name__
        self.cache_results = options["cache_results"]
        self._key_names = [name for name in key if name in self.arg_names]
        self._is_interpreted = triton.knobs.runtime.interpret
        self._copies: dict[str, torch.Tensor] = {}
        self._warned: set[str] = set()
        for name in {*self.reset_to_zero, *self.restore_value} - set(self.arg_names):
            raise InputError(f"{self.name} has no argument {name!r} to reset or restore")
        # Triton's own hooks fail on an argument that is None or left out.
        if not self.user_defined_pre_hook:
            self.pre_hook = self._reset_and_save
        if not self.user_defined_post_hook:
            self.post_hook = self._restore
        if self._is_interpreted and options["do_bench"] is None:
            self._do_bench = _wall_clock
        self.has_own_clock = self._is_interpreted or options["do_bench"] is not None

    def timings_folder(self, gpu: Gpu) -> Path:
        raise NotImplementedError

    def predicted_order(self, key: Key, configs: Sequence[Config]) -> list[Config]:
        """Best first, with no timing. Empty where no prediction can be made."""
        raise NotImplementedError

    def rejected(self) -> Collection[str]:
        """The names of the configs that are known to be wrong, to crash or to hang."""
        raise NotImplementedError

    @cached_property
    def digest(self) -> str:
        names = sorted(instance_of(config).name for config in self.configs)
        return f"{source_digest(self)}-{digest_of(names)}"

    def run(self, *args: Any, **kwargs: Any) -> Any:
        if _interceptors and self.digest in _interceptors:
            return _interceptors[self.digest](self, args, kwargs)
        if len(self.configs) == 1:
            return self.launch(self.configs[0], args, kwargs)
        named = self._named(args, kwargs)
        # As Triton spells it, for programs that read `cache`.
        values = [named[name] for name in self._key_names if name in named]
        values += [_dtype_text(each.dtype) for each in named.values() if hasattr(each, "dtype")]
        if (config := self.cache.get(seen := tuple(values))) is None:
            with _tuning:
                if (config := self.cache.get(seen)) is None:
                    return self._first_call(seen, args, kwargs)
        return self.launch(config, args, kwargs)

    def warmup(self, *args: Any, **kwargs: Any) -> list[Any]:
        """Compiles every config that is not pruned, and gives those that compiled."""
        compiled = []
        for config in self.pruned(args, kwargs):
            try:
                compiled.append(self.fn.warmup(*args, **kwargs, **config.all_kwargs()))
            except Exception as error:
                if not cannot_run(error):
                    raise
        return compiled

    def launch(self, config: Config, args: Arguments, kwargs: Keywords) -> Any:
        self.best_config = config
        if config.pre_hook is not None:
            config.pre_hook(self._hook_arguments(config, args, kwargs))
        if self._is_interpreted:
            with _tuning:  # the interpreter keeps its state in globals
                return self.fn.run(*args, **kwargs, **config.all_kwargs())
        return self.fn.run(*args, **kwargs, **config.all_kwargs())

    def launch_first(self, config: Config, args: Arguments, kwargs: Keywords) -> Any:
        """Triton resets before the first launch at a key, so a stored or predicted one does too."""
        self.pre_hook(self._hook_arguments(config, args, kwargs), reset_only=True)
        return self.launch(config, args, kwargs)

    def trial(self, config: Config, args: Arguments, kwargs: Keywords) -> Callable[[], None]:
        """What is timed: one launch between the hooks."""
        given = self._hook_arguments(config, args, kwargs)
        keywords = kwargs | config.all_kwargs()

        def launch() -> None:
            if config.pre_hook is not None:
                config.pre_hook(given)
            self.pre_hook(given)
            try:
                self.fn.run(*args, **keywords)
            except Exception as error:
                self.post_hook(given, exception=error)
                raise
            self.post_hook(given, exception=None)

        return launch

    def pruned(self, args: Arguments, kwargs: Keywords) -> list[Config]:
        with _tuning:
            self.nargs: Keywords | None = dict(zip(self.arg_names, args, strict=False))
            try:
                configs = list(self.prune_configs(kwargs))
            finally:
                self.nargs = None
        if not configs:
            raise InputError(f"prune_configs_by leaves {self.name} no config: raise its top_k")
        if twice := sorted({name for each in configs for name in each.kwargs} & kwargs.keys()):
            raise InputError(f"Conflicting meta-parameters: a config sets {', '.join(twice)}")
        return configs

    def key_for(self, args: Arguments, kwargs: Keywords) -> Key | None:
        return key_of(self._key_names, self._named(args, kwargs))

    def warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warnings.warn(f"gemmpick: {message}", stacklevel=2)

    def _first_call(self, seen: tuple[Any, ...], args: Arguments, kwargs: Keywords) -> Any:
        configs, key = self.pruned(args, kwargs), self.key_for(args, kwargs)
        if kwargs.get("warmup"):  # from `heuristics` above, with tensors that hold nothing
            others = {name: value for name, value in kwargs.items() if name != "warmup"}
            return self.warmup(*args, **others)
        rejected = self.rejected()
        if not (configs := [each for each in configs if instance_of(each).name not in rejected]):
            raise InputError(f"each config that pruning leaves {self.name} failed in `learn`")
        folder = self.timings_folder(current_gpu())
        stored = stored_timings.read(folder, key) if key and self.cache_results else {}
        is_timed = all(instance_of(config).name in stored for config in configs)
        order = self._by_time(configs, stored) if is_timed else []
        order = order or (self.predicted_order(key, configs) if key else [])
        is_capturing = _is_capturing()
        if is_capturing and not order:
            self.warn_once(
                f"{self.name} runs an untuned config in a CUDA graph, since nothing can be timed "
                "during a capture. Call it once beforehand"
            )
            return self._launch_any(configs, args, kwargs, self.launch)[1]
        if not order:
            stored = self._timed(configs, stored, args, kwargs)
            if key and self.cache_results:
                stored_timings.write(folder, key, stored)
            order = self._by_time(configs, stored)
        # What could not run when it was timed may run with this call's other arguments.
        order += [config for config in configs if not any(config is each for each in order)]
        launch = self.launch if is_capturing else self.launch_first
        self.cache[seen], result = self._launch_any(order, args, kwargs, launch)
        if triton.knobs.autotuning.print:
            print(f"gemmpick.autotune: {self.name} at {seen} runs {self.cache[seen]}")
        return result

    def _timed(
        self, configs: list[Config], stored: dict[str, Any], args: Arguments, kwargs: Keywords
    ) -> dict[str, stored_timings.Milliseconds]:
        """`stored`, with a time for each config that has none."""
        timings, errors, began = dict(stored), [], time.monotonic()
        for config in configs:
            name = instance_of(config).name
            if math.isinf(timings.get(name, [math.inf])[0]):
                try:
                    timings[name] = self.milliseconds(self.trial(config, args, kwargs))
                except Exception as error:
                    if not cannot_run(error):
                        raise
                    timings[name] = [math.inf]
                    errors.append(error)
        self.bench_time = time.monotonic() - began
        if len(errors) == len(configs):
            raise errors[0]
        return timings

    def milliseconds(self, launch: Callable[[], None]) -> stored_timings.Milliseconds:
        times = self.do_bench(launch, quantiles=(0.5, 0.2, 0.8))
        return list(map(float, np.atleast_1d(times)))

    def _by_time(self, configs: list[Config], timings: Mapping[str, Any]) -> list[Config]:
        times = self.configs_timings = {each: timings[instance_of(each).name] for each in configs}
        return sorted((each for each in times if times[each][0] < math.inf), key=times.__getitem__)

    def _launch_any(
        self, order: list[Config], args: Arguments, kwargs: Keywords, launch: Callable[..., Any]
    ) -> tuple[Config, Any]:
        errors = []
        for config in order:
            try:
                return config, launch(config, args, kwargs)
            except Exception as error:
                if not cannot_run(error):
                    raise
                errors.append(error)
        raise errors[0]

    def _named(self, args: Arguments, kwargs: Keywords) -> Keywords:
        named = dict(zip(self.arg_names, args, strict=False))
        for name in kwargs:
            if name in self.arg_names:
                named[name] = kwargs[name]
        return named

    def _hook_arguments(self, config: Config, args: Arguments, kwargs: Keywords) -> Keywords:
        return dict(zip(self.arg_names, args, strict=False)) | kwargs | config.all_kwargs()

    @torch.no_grad()
    def _reset_and_save(self, kwargs: Keywords, reset_only: bool = False) -> None:
        for name in self.reset_to_zero:
            if kwargs.get(name) is not None:
                kwargs[name].zero_()
        if not reset_only:
            given = (name for name in self.restore_value if kwargs.get(name) is not None)
            self._copies = {name: kwargs[name].clone() for name in given}

    @torch.no_grad()
    def _restore(self, kwargs: Keywords, exception: Exception | None) -> None:
        while self._copies:
            name, copy = self._copies.popitem()
            kwargs[name].copy_(copy)


def _is_capturing() -> bool:
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


def _wall_clock(launch: Callable[[], None], quantiles: Sequence[float]) -> list[float]:
    """Triton's own timer needs a card."""
    began = time.perf_counter()
    launch()
    return [1000 * (time.perf_counter() - began)] * len(quantiles)
