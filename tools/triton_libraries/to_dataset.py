"""Turns the sweeps of `collect` into a dataset, which holds none of the libraries' code.

    python -m tools.triton_libraries.to_dataset FOLDER [FOLDER ...] --out h200.parquet

It needs the libraries, whose source it reads, and no GPU.
"""

import argparse
import gc
import json
from collections.abc import Iterator
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

import triton

from gemmpick.autotuning.identity import FAMILY
from gemmpick.autotuning.untimed.launch import ConfigLaunch, facts_of
from gemmpick.core.instance import Instance
from gemmpick.core.key import Key
from gemmpick.dataset import Measurement, Outcome, Recorder, Setup, Sweep
from gemmpick.selector import cards
from tools.triton_libraries import no_card

_PACKAGES = "triton", "fla-core", "liger-kernel", "flag-gems", "torchao"


def raw_sweeps(folders: list[Path]) -> Iterator[dict[str, Any]]:
    for path in sorted(path for folder in folders for path in folder.glob("*.jsonl")):
        # A worker that was killed may have left half a line.
        yield from map(json.loads, path.read_text().split("\n")[:-1])


def kernels_of(sweeps: list[dict[str, Any]]) -> dict[tuple[str, str], triton.JITFunction]:
    for module in sorted({sweep["module"] for sweep in sweeps}):
        # One module of torchao defines its kernels on first use.
        getattr(import_module(module), "_get_triton_impls", bool)()
    jitted = (each for each in gc.get_objects() if issubclass(type(each), triton.JITFunction))
    return {(each.fn.__module__, each.fn.__name__): each for each in jitted}


def instance_of(config: dict[str, Any]) -> Instance:
    settings = tuple((name, str(x) if x is None else x) for name, x in sorted(config.items()))
    return Instance(" ".join(f"{name}={value}" for name, value in settings), FAMILY, settings)


def _is_steady(launch: dict[str, Any]) -> bool:
    """A config that seemed hopeless was timed at most twice, perhaps while the host paused."""
    times = sorted(launch["microseconds"] or ())
    if len(times) not in (1, 2) or launch["spills"] > 100:
        return True
    return len(times) == 2 and (times[1] < 1.1 * times[0] or times[0] > 1000)


def sweep_of(raw: dict[str, Any], kernel: triton.JITFunction) -> Sweep:
    """A row's `detail` has the facts of its launch, and its config's place in the kernel's list."""
    launches = [ConfigLaunch(raw["arguments"] | x["arguments"], x["grid"]) for x in raw["launches"]]
    described, measurements = facts_of(kernel, launches), []
    for launch, facts in zip(raw["launches"], described, strict=True):
        if not _is_steady(launch):
            continue
        name = instance_of(raw["listed"][launch["position"]]).name
        detail = json.dumps({"place": launch["position"], "facts": facts}, separators=(",", ":"))
        time_us = min(launch["microseconds"] or (), default=None)  # a pause only ever adds time
        outcome = Outcome.OK if time_us else Outcome.INFEASIBLE
        measurements.append(Measurement(name, outcome, time_us, detail=detail))
    named = {name: raw[name] for name in ("module", "kernel", "variant")}
    sizes = {"library": raw["program"].split()[0], "bytes": described[0]["tensor_bytes"]}
    return Sweep(Key.checked(named | sizes), tuple(measurements))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    no_card.pretend()
    sweeps = list(raw_sweeps(options.folders))
    kernels = kernels_of(sweeps)
    [card] = {(folder / "card.txt").read_text() for folder in options.folders}
    setup = Setup(cards.named(card), {name: version(name) for name in _PACKAGES}, "cold launches")
    instances = {instance_of(config) for sweep in sweeps for config in sweep["listed"]}
    with Recorder(options.out, setup, instances, {FAMILY: "libraries"}) as recorder:
        for raw in sweeps:
            recorder.add(sweep_of(raw, kernels[raw["module"], raw["kernel"]]))


if __name__ == "__main__":
    main()
