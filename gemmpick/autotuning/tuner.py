"""Triton's autotuner, with choices that outlive the process, and safe on any thread."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import torch
import triton
from torch._guards import CompileContext
from triton import Config
from triton.runtime.autotuner import Autotuner

from gemmpick.autotuning.call import KernelCall, Keywords, cannot_run, launch
from gemmpick.autotuning.choice import ConfigChoice, choose
from gemmpick.autotuning.identity import (
    configs_by_name,
    digest_of,
    innermost,
    instance_of,
    source_digest,
    tensors_in,
)
from gemmpick.autotuning.store import KernelStore
from gemmpick.core.errors import InputError

# One for all kernels: two that were timed at once would slow each other.
_tuning = threading.RLock()
_dtype_text = cache(str)
_SCALARS = frozenset((int, float, bool, str, type(None)))
_interceptors: dict[str, Callable[[KernelCall], Any]] = {}  # by the kernel's digest


@contextmanager
def intercepted(digest: str, instead: Callable[[KernelCall], Any]) -> Iterator[None]:
    """Calls of the kernel with this digest go to `instead`."""
    _interceptors[digest] = instead
    try:
        yield
    finally:
        del _interceptors[digest]


class StoringAutotuner(Autotuner):
    """A subclass, because torch.compile recognises an autotuned kernel by its class."""

    all_configs: Sequence[Config]
    _configs: Sequence[Config]  # what `configs` shows

    def __init__(self, fn: Any, selector: str | os.PathLike[str] | None, **options: Any) -> None:
        self.name: str = innermost(fn).fn.__name__
        for name in (*(options["reset_to_zero"] or ()), *(options["restore_value"] or ())):
            if name not in fn.arg_names:
                raise InputError(f"{self.name} has no argument {name!r} to reset or restore")
        super().__init__(fn, fn.arg_names, **options)
        self.cache_results = options["cache_results"]
        self._shipped = None if selector is None else Path(selector).absolute()
        self._is_interpreted = triton.knobs.runtime.interpret
        self._copies: dict[str, torch.Tensor] = {}
        # Triton's own hooks fail on an argument that is left out.
        if not self.user_defined_pre_hook:
            self.pre_hook = self._reset_and_save
        if not self.user_defined_post_hook:
            self.post_hook = self._restore
        if self._is_interpreted and options["do_bench"] is None:
            self._do_bench = _wall_clock
        self.has_own_clock = self._is_interpreted or options["do_bench"] is not None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "store"}

    @property
    def configs(self) -> Sequence[Config]:
        """torch.compile times these itself, so it is not shown those that `learn` rejected.

        The shorter list then stays, since a compiled function checks it on each call.
        """
        if self._configs is self.all_configs and CompileContext.try_get() and self.store.rejected():
            named, rejected = configs_by_name(self._configs), self.store.rejected()
            self._configs = [config for name, config in named.items() if name not in rejected]
        return self._configs

    @configs.setter
    def configs(self, configs: Sequence[Config]) -> None:
        self.all_configs = self._configs = configs

    @cached_property
    def digest(self) -> str:
        """Not computed at once, since the kernels that this one calls may be defined later."""
        names = sorted(instance_of(config).name for config in self.all_configs)
        return f"{source_digest(self)}-{digest_of(names)}"

    @cached_property
    def store(self) -> KernelStore:
        return KernelStore(self.name, self.digest, self._shipped)

    def forget(self) -> None:
        """Drops what was chosen or loaded, so that a new selector takes effect."""
        self.__dict__.pop("store", None)
        self.cache.clear()
        self.configs = self.all_configs

    def run(self, *args: Any, **kwargs: Any) -> Any:
        if _interceptors and self.digest in _interceptors:
            return _interceptors[self.digest](KernelCall(self, args, kwargs))
        if len(self.all_configs) == 1:
            config = self.all_configs[0]
        elif (config := self.cache.get(cache_key := self._cache_key(args, kwargs))) is None:
            with _tuning:
                if (config := self.cache.get(cache_key)) is None:
                    return self._first_call(cache_key, KernelCall(self, args, kwargs))
        if self._is_interpreted:
            with _tuning:  # the interpreter keeps its state in globals
                return launch(self, config, args, kwargs)
        return launch(self, config, args, kwargs)

    def warmup(self, *args: Any, **kwargs: Any) -> list[Any]:
        """Compiles every config that is not pruned, and returns those that compiled."""
        compiled = []
        for config in KernelCall(self, args, kwargs).pruned(self.all_configs):
            try:
                compiled.append(self.fn.warmup(*args, **kwargs, **config.all_kwargs()))
            except Exception as error:
                if not cannot_run(error):
                    raise
        return compiled

    def _cache_key(self, args: tuple[Any, ...], kwargs: Keywords) -> tuple[Any, ...]:
        """Triton's, for programs that read `cache`, plus the dtypes in tuples and descriptors."""
        named = dict(zip(self.arg_names, args, strict=False))
        for name in kwargs:
            if name in self.arg_names:
                named[name] = kwargs[name]
        values = [named[name] for name in self.keys if name in named]
        for value in named.values():
            if type(value) in _SCALARS:
                continue
            if hasattr(value, "dtype"):
                values.append(_dtype_text(value.dtype))
            else:
                values += [_dtype_text(tensor.dtype) for _, tensor in tensors_in(value)]
        return tuple(values)

    def _first_call(self, cache_key: tuple[Any, ...], call: KernelCall) -> Any:
        if call.kwargs.get("warmup"):  # from `heuristics` above, with tensors that hold nothing
            del call.kwargs["warmup"]
            return self.warmup(*call.args, **call.kwargs)
        choice = choose(call, call.pruned(self.all_configs), self.store)
        config, result = call.launch_first_that_runs(choice.order, choice.resets)
        if choice.is_final:
            self.cache[cache_key] = config
            self._announce(cache_key, choice)
        return result

    def _announce(self, cache_key: tuple[Any, ...], choice: ConfigChoice) -> None:
        """Through the attributes, the message and the listener that Triton offers."""
        config = self.cache[cache_key]
        if triton.knobs.autotuning.print:
            print(f"gemmpick.autotune: {self.name} at {cache_key} runs {config}")
        if choice.seconds is not None:
            self.bench_time = choice.seconds
        if choice.timings:
            self.configs_timings = choice.timings
            if listener := getattr(triton.knobs.autotuning, "listener", None):  # not in Triton 3.6
                listener(
                    fn=innermost(self),
                    key=cache_key,
                    best_config=config,
                    configs_timings=choice.timings,
                    duration=choice.seconds,
                    cache_hit=choice.seconds is None,
                )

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


def _wall_clock(trial: Callable[[], None], quantiles: Sequence[float]) -> list[float]:
    """Triton's own timer needs a card."""
    began = time.perf_counter()
    trial()
    return [1000 * (time.perf_counter() - began)] * len(quantiles)
