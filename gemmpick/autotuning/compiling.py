"""Compiling configs of a kernel, and its launcher, at once."""

import inspect
import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import suppress
from contextvars import Context
from types import SimpleNamespace
from typing import Any

import triton
from triton import Config

from gemmpick.autotuning.call import KernelCall


class _Compilers(ThreadPoolExecutor):
    """Triton 3.6 builds a kernel's launcher with the C compiler, and only once it has a binary."""

    _has_launcher = False

    def submit(self, compile_one: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future = super().submit(compile_one, *args, **kwargs)
        if not self._has_launcher:
            self._has_launcher = True
            super().submit(_build_launcher, compile_one)
        return future


def _build_launcher(compile_one: Callable[..., Any]) -> None:
    """Into Triton's cache. An error is dropped with its future, and the launch then builds it."""
    source = inspect.getclosurevars(compile_one).nonlocals["src"]
    # The launcher of a kernel that takes a descriptor depends on the binary.
    if "tensordesc" not in str(source.signature):
        triton.runtime.driver.active.launcher_cls(source, SimpleNamespace())


def compile_at_once(
    call: KernelCall, configs: Sequence[Config], on_compiled: Callable[[], None] = lambda: None
) -> None:
    """Launches nothing, and raises no config's error: a launch with that config raises it again."""
    # Another wrapper around the kernel might launch it, whatever `warmup` says.
    if not isinstance(call.kernel_under_heuristics(), triton.JITFunction):
        return
    # Triton keeps its mode in a context variable. In a context of its own, ours neither meets the
    # program's nor stays on after Ctrl-C.
    context = Context()
    threads = _Compilers(len(os.sched_getaffinity(0)))
    mode = triton.AsyncCompileMode(threads, ignore_errors=True)
    context.run(mode.__enter__)
    try:
        for config in configs:
            with suppress(Exception):
                if config.pre_hook is not None:  # it may set a descriptor's block shape
                    config.pre_hook(call.hook_arguments(config) | {"warmup": True})
                kernel, keywords = call.under_heuristics(config)
                context.run(kernel.run, *call.args, **keywords | {"warmup": True})
        for _ in as_completed(mode.raw_futures):
            on_compiled()
    finally:
        context.run(mode.__exit__, None, None, None)
        threads.shutdown()
