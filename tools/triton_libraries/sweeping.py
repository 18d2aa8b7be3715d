"""What replaces Triton's tuner in a collection: it times a sample of configs and notes the call."""

import ctypes
import json
import random
import time
from collections.abc import Callable
from itertools import takewhile
from pathlib import Path
from typing import Any

import torch
import triton
from triton import Config
from triton.runtime.autotuner import Autotuner

from gemmpick.autotuning.call import KernelCall, cannot_run
from gemmpick.autotuning.identity import digest_of, innermost
from gemmpick.autotuning.untimed.launch import outline
from tools.triton_libraries import inputs
from tools.triton_libraries.held_out import HELD_OUT_KERNELS
from tools.triton_libraries.turns import ALONE, AWAY, Turns

_COMPILE_SECONDS = 20  # for one kernel in one variant
_REPEATS = 4
_HOPELESS = 3  # a config that is this many times slower than the best is timed only twice
_LONG_US = 1000  # and so is one that takes this long
_STACK_SIZE = 0  # CU_LIMIT_STACK_SIZE
_HEAD_START_CYCLES = 120_000  # the card waits, so that the host has queued the launch


class Sweeper:
    """`claim` says whether this process is the first to ask for a name."""

    def __init__(
        self, out: Path, turns: Turns, claim: Callable[[str], bool], most_configs: int, end: float
    ) -> None:
        self._out, self._turns, self._claim = out, turns, claim
        self._most_configs, self._end = most_configs, end
        self._flush: torch.Tensor | None = None
        self.begin("", 0)

    def begin(self, program: str, variant: int) -> None:
        self._program, self._variant = program, variant
        self._samples: dict[int, tuple[Any, list[Config]]] = {}  # by the kernel's id
        self._swept: set[int] = set()

    def next_size(self) -> None:
        self._swept.clear()

    def run(self, tuner: Autotuner, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        call = KernelCall(tuner, args, kwargs)
        configs = call.pruned(tuner.configs) if len(tuner.configs) > 1 else tuner.configs
        # Few warps spill, which is slow to compile.
        order = sorted(configs, key=lambda config: abs(config.num_warps - 5))
        if len(configs) > 2 and id(tuner) not in self._swept:
            self._swept.add(id(tuner))
            with self._turns.taken(AWAY):
                if sample := self._sample(call, configs, order[0]):
                    order = self._sweep(call, configs, sample) + order
        return call.launch_first_that_runs(order, resets=len(configs) > 1)[1]

    def _sample(self, call: KernelCall, configs: list[Config], usual: Config) -> list[Config]:
        """Empty if the kernel is another program's, or if this size needs other binaries."""
        function = innermost(call.tuner).fn
        name = f"{function.__module__}.{function.__name__}-{self._variant}"
        if id(call.tuner) in self._samples:
            binary, sample = self._samples[id(call.tuner)]
            is_same = sample and self._compiled(call, sample[0]) is binary
            return [each for each in sample if each in configs] if is_same else []
        sample = []
        if function.__name__ not in HELD_OUT_KERNELS and self._claim(name):
            shuffled = random.Random(name).sample(configs, len(configs))
            wanted = list(dict.fromkeys([usual, configs[0], *shuffled]))[: self._most_configs]
            end = min(time.time() + _COMPILE_SECONDS, self._end)
            for config in takewhile(lambda _: time.time() < end, wanted):
                sample.insert(0 if self._compiled(call, config) else len(sample), config)
        self._samples[id(call.tuner)] = sample and self._compiled(call, sample[0]), sample
        return sample

    def _compiled(self, call: KernelCall, config: Config) -> Any:
        """None if it fails. That is noted in the cache, since it may take long to find out."""
        name = call.tuner.base_fn.__module__, call.tuner.base_fn.__name__, self._variant, config
        failed = Path(triton.knobs.cache.dir, f"{digest_of(map(str, name))}.failed")
        if failed.exists():
            return None
        try:
            kernel, keywords = _prepared(call, config)
            return kernel.run(*call.args, **keywords | {"warmup": True})
        except Exception as error:
            print(f"{call.tuner.base_fn.__name__} with {config}: {error!r:.200}", flush=True)
            failed.write_text(type(error).__name__)
            return None

    def _sweep(self, call: KernelCall, configs: list[Config], sample: list[Config]) -> list[Config]:
        """Returns those that ran, fastest first."""
        times = {config: [] for config in sample if self._fits(call, config)}
        if inputs.device == "cuda":
            with self._turns.taken(ALONE):
                self._time(call, times, list(times))
                best = min(map(min, times.values()), default=0)
                again = [x for x in times if times[x][0] < max(_HOPELESS * best, 10 * _LONG_US)]
                self._time(call, times, again)
                best = min(map(min, times.values()), default=0)
                hopeful = [each for each in times if min(times[each]) < _HOPELESS * best]
                self._time(call, times, hopeful * (_REPEATS - 2 if best < _LONG_US else 0))
                # The driver keeps the stack of a config that spilled, which can be gigabytes.
                if any(self._compiled(call, each).n_spills > 200 for each in times):
                    ctypes.CDLL("libcuda.so.1").cuCtxSetLimit(_STACK_SIZE, ctypes.c_size_t(1024))
        function = innermost(call.tuner).fn
        shared = _described(call.final_arguments(sample[0]))
        sweep = {
            "program": self._program,
            "variant": self._variant,
            "module": function.__module__,
            "kernel": function.__name__,
            "arguments": shared,
            "listed": [_described(each.all_kwargs()) for each in configs],
            "launches": [
                self._launch(call, each, shared)
                | {"position": configs.index(each), "microseconds": times.get(each)}
                for each in sample
            ],
        }
        with self._out.open("a") as file:
            file.write(json.dumps(sweep) + "\n")
        return sorted(times, key=lambda config: min(times[config], default=0))

    def _fits(self, call: KernelCall, config: Config) -> bool:
        try:
            self._compiled(call, config)._init_handles()
        except Exception as error:
            if not (cannot_run(error) or isinstance(error, AttributeError)):
                raise
            return False
        return True

    def _time(self, call: KernelCall, times: dict[Config, list[float]], turn: list[Config]) -> None:
        """As Triton times a config: one launch, with nothing in the L2 cache."""
        if self._flush is None:
            self._flush = torch.empty(1 << 27, dtype=torch.int8, device="cuda")
        events = []
        for config in turn:
            given, (kernel, keywords) = call.hook_arguments(config), _prepared(call, config)
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            call.tuner.pre_hook(given)
            self._flush.zero_()
            torch.cuda._sleep(_HEAD_START_CYCLES)
            start.record()
            kernel.run(*call.args, **keywords)
            end.record()
            call.tuner.post_hook(given, exception=None)
            events.append((config, start, end))
        torch.cuda.synchronize()
        for config, start, end in events:
            times[config].append(round(1000 * start.elapsed_time(end), 2))

    def _launch(self, call: KernelCall, config: Config, shared: dict[str, Any]) -> dict[str, Any]:
        _prepared(call, config)
        given, grid = call.final_arguments(config), call.kwargs["grid"]
        defaults = {x.name: x.default for x in innermost(call.tuner).params if x.has_default}
        own = {name: x for name, x in _described(given).items() if shared.get(name, ...) != x}
        binary = self._compiled(call, config)
        return {
            "arguments": own,
            "grid": list(map(int, grid(defaults | given) if callable(grid) else grid)),
            "binary": binary and binary.hash[:16],
            "shared_bytes": binary and binary.metadata.shared,
            "registers": getattr(binary, "n_regs", None),
            "spills": getattr(binary, "n_spills", None),
        }


def _prepared(call: KernelCall, config: Config) -> tuple[Any, dict[str, Any]]:
    if config.pre_hook is not None:  # it may set a descriptor's block shape
        config.pre_hook(call.hook_arguments(config))
    return call.under_heuristics(config)


def _described(arguments: dict[str, Any]) -> dict[str, Any]:
    return {name: outline(value) for name, value in arguments.items() if name != "grid"}
