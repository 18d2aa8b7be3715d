"""Compiling several configs of a kernel at once."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from contextvars import Context

import triton
from triton import Config

from gemmpick.autotuning.call import KernelCall


def compile_at_once(
    call: KernelCall, configs: Sequence[Config], on_compiled: Callable[[], None] = lambda: None
) -> None:
    """Launches nothing, and raises no config's error: a launch with that config raises it again."""
    # Another wrapper around the kernel might launch it, whatever `warmup` says.
    if len(configs) < 2 or not isinstance(call.kernel_under_heuristics(), triton.JITFunction):
        return
    # Triton keeps its mode in a context variable. In a context of its own, ours neither meets the
    # program's nor stays on after Ctrl-C.
    context = Context()
    threads = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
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
