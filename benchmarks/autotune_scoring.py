"""Times every config of one operation's kernels, and checks what the sides of the benchmark chose.

    python benchmarks/autotune_scoring.py OPERATION OUT.json LOCK

`autotune_libraries.py` runs it. It waits for a line of input before each of the two parts. With
only OPERATION, it needs no GPU, and compiles those configs into Triton's cache.
"""

import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import torch
import triton
from autotune_step import Card, Step, digests, step_of, tuning_name
from triton.runtime.autotuner import Autotuner

from gemmpick.autotuning import takeover
from gemmpick.autotuning.call import KernelCall, cannot_run
from gemmpick.autotuning.compiling import compile_at_once

TRITONS_RUN = Autotuner.run
_CONTENDER = 1.6  # a config within this factor of the best is timed a second time
_HOST_ROUNDS, _HOST_CALLS = 15, 20


class Tuning(NamedTuple):
    call: KernelCall
    key: tuple[Any, ...]
    configs: list[triton.Config]
    calls: list[None]  # an item for each launch in a step


def tunings_of(step: Step) -> dict[str, Tuning]:
    """Compiles every config, and keeps the arguments of each kernel's first launch at each key."""
    found: dict[str, Tuning] = {}

    def run(tuner: Autotuner, /, *args: Any, **kwargs: Any) -> Any:
        call = KernelCall(tuner, args, kwargs)
        named = call.named()
        dtypes = (str(each.dtype) for each in named.values() if hasattr(each, "dtype"))
        key = (*(named[name] for name in tuner.keys if name in named), *dtypes)
        if (name := tuning_name(tuner, key)) not in found:
            found[name] = Tuning(call, key, call.pruned(tuner.configs), [])
            compile_at_once(call, found[name].configs)
        found[name].calls.append(None)
        return call.launch_first_that_runs(found[name].configs, resets=True)[1]

    Autotuner.run = run
    step()
    Autotuner.run = TRITONS_RUN
    return found


def timings_of(tuning: Tuning) -> dict[str, Any]:
    """The best is chosen on the first timing of a config, and all are scored on its last."""

    def timed(config: triton.Config, milliseconds: float) -> list[float]:
        try:
            trial = tuning.call.trial(config)
            return [
                round(
                    1000 * triton.testing.do_bench(trial, 0, milliseconds, None, None, "median"), 2
                )
            ]
        except Exception as error:
            if not cannot_run(error):
                raise
            return []

    times = {config: timed(config, 2) for config in tuning.configs}
    best = min(own[0] for own in times.values() if own)
    for config, own in times.items():
        if own and own[0] < _CONTENDER * best:
            own += timed(config, 8)
    return {"calls": len(tuning.calls), "us": {str(x): own for x, own in times.items()}}


def pin(tunings: dict[str, Tuning], chosen: dict[str, str]) -> None:
    for name, (call, key, configs, _) in tunings.items():
        call.tuner.cache[key] = next(each for each in configs if str(each) == chosen[name])


def host_microseconds(tunings: dict[str, Tuning]) -> dict[str, float]:
    """For one launch at a seen key, with an empty grid. The control is Triton's tuner again."""
    os.environ["GEMMPICK_AUTOTUNE"] = "1"
    ours = takeover.replacement_for(TRITONS_RUN)
    sides = {"triton": TRITONS_RUN, "gemmpick": ours, "control": TRITONS_RUN}
    calls = [(x.call.tuner, x.call.args, x.call.kwargs | {"grid": (0,)}) for x in tunings.values()]

    def timed(run: Callable[..., Any]) -> float:
        began = time.perf_counter()
        for tuner, args, kwargs in calls * _HOST_CALLS:
            run(tuner, *args, **kwargs)
        return 1e6 * (time.perf_counter() - began) / (_HOST_CALLS * len(calls))

    rounds = [{side: timed(run) for side, run in sides.items()} for _ in range(_HOST_ROUNDS)]
    return {side: statistics.median(each[side] for each in rounds) for side in sides}


def main(operation: str, out: Path, lock: Path) -> None:
    card, step = Card(lock), step_of(operation)
    tunings = tunings_of(step)
    torch.cuda.synchronize()
    print("ready", flush=True)
    input()
    found: dict[str, Any] = {"card": torch.cuda.get_device_name(), "tunings": {}, "sides": {}}
    found["versions"] = {x: import_module(x).__version__ for x in ("torch", "triton", "fla")}
    with card.turn():
        found["tunings"] = {name: timings_of(each) for name, each in tunings.items()}
    out.write_text(json.dumps(found))
    print("timed", flush=True)
    input()
    for path in sorted(out.parent.glob(f"{operation}.*.json")):
        if "chosen" in (side := json.loads(path.read_text())):
            pin(tunings, side["chosen"])
            same = digests(step()) == side["digests"]
            with card.turn():
                milliseconds = triton.testing.do_bench(step, 10, 100, return_mode="median")
            found["sides"][path.suffixes[0][1:]] = {"same_bits": same, "step_ms": milliseconds}
    out.write_text(json.dumps(found))
    found["host_us"] = host_microseconds(tunings)
    out.write_text(json.dumps(found))


if __name__ == "__main__":
    if len(sys.argv) == 2:
        import_module("tools.triton_libraries.no_card").pretend()
        tunings_of(step_of(sys.argv[1], "cpu"))
    else:
        main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
