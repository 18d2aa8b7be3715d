"""The class of a `gemmpick.autotune` kernel: what it adds to the tuner that all share."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import triton
from torch._guards import CompileContext
from triton import Config
from triton.runtime.autotuner import Autotuner

from gemmpick.autotuning import tuner
from gemmpick.autotuning.call import KernelCall, Keywords, cannot_run
from gemmpick.autotuning.identity import configs_by_name, innermost, kernel_digest
from gemmpick.autotuning.store import KernelStore
from gemmpick.core.errors import InputError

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
        self._copies: dict[str, torch.Tensor] = {}
        # Triton's own hooks fail on an argument that is left out.
        if not self.user_defined_pre_hook:
            self.pre_hook = self._reset_and_save
        if not self.user_defined_post_hook:
            self.post_hook = self._restore
        self.has_own_clock = triton.knobs.runtime.interpret or options["do_bench"] is not None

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
        return kernel_digest(self, self.all_configs)

    @cached_property
    def store(self) -> KernelStore:
        return KernelStore(self.base_fn, self.digest, self._shipped)

    def forget(self) -> None:
        """Drops what was chosen or loaded, so that a new selector takes effect."""
        self.__dict__.pop("store", None)
        self.cache.clear()
        self.configs = self.all_configs

    def run(self, /, *args: Any, **kwargs: Any) -> Any:
        if _interceptors and self.digest in _interceptors:
            return _interceptors[self.digest](KernelCall(self, args, kwargs))
        return tuner.run(self, args, kwargs, is_ours=True)

    def warmup(self, *args: Any, **kwargs: Any) -> list[Any]:
        """Compiles every config that is not pruned, and returns those that compiled."""
        with tuner.lock:
            configs = KernelCall(self, args, kwargs).pruned(self.all_configs)
        compiled = []
        for config in configs:
            try:
                compiled.append(self.fn.warmup(*args, **kwargs, **config.all_kwargs()))
            except Exception as error:
                if not cannot_run(error):
                    raise
        return compiled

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
