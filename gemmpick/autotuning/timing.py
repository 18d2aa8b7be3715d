"""Timing one config of a call, with the kernel's own clock or a short run of Triton's."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import triton
from triton import Config
from triton.runtime.autotuner import Autotuner

from gemmpick.autotuning.call import KernelCall, Milliseconds


def time_config(call: KernelCall, config: Config) -> Milliseconds:
    tuner = call.tuner
    if getattr(tuner._bench, "__func__", None) is not Autotuner._bench:  # a subclass has its own
        with call.shown_to(tuner):
            return _floats(tuner._bench(*call.args, config=config, **call.kwargs))
    with _short_benchmarker():
        return milliseconds(tuner, call.trial(config))


def milliseconds(tuner: Autotuner, trial: Callable[[], None]) -> Milliseconds:
    # Reading `do_bench` would make the tuner keep the driver's benchmarker of this moment.
    if (clock := vars(tuner).get("do_bench", tuner._do_bench)) is None:
        if type(tuner).do_bench is not Autotuner.do_bench:
            clock = tuner.do_bench
        elif triton.knobs.runtime.interpret:
            clock = _wall_clock
        else:
            clock = triton.runtime.driver.active.get_benchmarker()
    return _floats(clock(trial, quantiles=(0.5, 0.2, 0.8)))


@contextmanager
def _short_benchmarker() -> Iterator[None]:
    """The driver hands it out, because a library's `do_bench` often wraps the driver's."""
    driver = None if triton.knobs.runtime.interpret else triton.runtime.driver.active
    if driver is None or driver.get_benchmarker() is not triton.testing.do_bench:
        yield
        return
    before, driver.get_benchmarker = driver.get_benchmarker, lambda: _short_do_bench
    try:
        yield
    finally:
        driver.get_benchmarker = before


def _short_do_bench(fn: Any, warmup: float = 2, rep: float = 10, *args: Any, **kwargs: Any) -> Any:
    """Triton's defaults are 25 and 100 ms."""
    return triton.testing.do_bench(fn, warmup, rep, *args, **kwargs)


def _wall_clock(trial: Callable[[], None], quantiles: Sequence[float]) -> list[float]:
    """Triton's own timer needs a card."""
    began = time.perf_counter()
    trial()
    return [1000 * (time.perf_counter() - began)] * len(quantiles)


def _floats(times: Any) -> Milliseconds:
    return list(map(float, np.atleast_1d(times)))
