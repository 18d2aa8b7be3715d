"""GEMMPICK_AUTOTUNE beside Triton's own tuner, on five operations of fla-core.

    python benchmarks/autotune_libraries.py FOLDER > benchmarks/results/autotune_libraries.json

Each side runs `autotune_step.py` in a new process with empty caches. Triton's five baselines run
at once, each on a core of its own, and the other sides run meanwhile on the other cores. All take
turns to time, and the wait for a turn is not counted. A baseline that is still tuning after
`--seconds` is stopped, and its time is then a lower bound. `autotune_scoring.py` times every
config afresh. FOLDER keeps each process's figures, so a later run may repeat only some sides.
"""

import argparse
import json
import os
import subprocess
import sys
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory
from typing import Any

OPERATIONS = ("chunk_gla", "chunk_delta_rule", "chunk_kda", "chunk_retention", "chunk_rwkv6")
MODES = {"triton": None, "predict": "predict", "timed": "1"}

Process = subprocess.Popen[str]


def started(
    script: str, operation: str, out: Path, cores: Sequence[int], variables: dict[str, str]
) -> Process:
    arguments = [Path(__file__).with_name(script), operation, out, out.with_name("card.lock")]
    inherited = {name: x for name, x in os.environ.items() if not name.startswith("GEMMPICK_")}
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=inherited | variables,
    )
    os.sched_setaffinity(process.pid, cores)
    return process


def wait_for_a_line(processes: Iterable[Process]) -> None:
    for process in processes:
        process.stdout.readline()


def let_go(processes: Sequence[Process]) -> None:
    for process in processes:
        if process.poll() is None:
            print(file=process.stdin, flush=True)


def measure(options: argparse.Namespace, scratch: Path) -> None:
    operations, cores = options.operations, sorted(os.sched_getaffinity(0))
    reserved = len(operations) if "triton" in options.sides else 0
    free = cores[reserved:] or cores
    at_once = {"triton": len(operations), "predict": len(operations), "timed": options.at_once}

    def side(name: str, number: int) -> Process:
        operation, lanes = operations[number], min(at_once[name], len(free))
        own = [cores[number % len(cores)]] if name == "triton" else free[number % lanes :: lanes]
        empty = str(scratch / f"{operation}.{name}")
        variables = {"TRITON_CACHE_DIR": empty, "XDG_DATA_HOME": empty}
        variables |= {"GEMMPICK_AUTOTUNE": MODES[name]} if MODES[name] else {}
        out = options.folder / f"{operation}.{name}.json"
        return started("autotune_step.py", operation, out, own, variables)

    def lane(processes: Sequence[Process]) -> None:
        for process in processes:
            let_go([process])
            process.wait()

    sides = {x: [side(x, n) for n in range(len(operations))] for x in options.sides if x in MODES}
    baselines = sides.pop("triton", [])
    limit = threading.Timer(options.seconds, let_go, [baselines])
    limit.start()
    scorers = [
        started("autotune_scoring.py", each, options.folder / f"{each}-scores.json", free, {})
        for each in (operations if "scores" in options.sides else ())
    ]
    wait_for_a_line(baselines)
    let_go(baselines)
    wait_for_a_line([*scorers, *(each for own in sides.values() for each in own)])
    let_go(scorers)
    for name, own in sides.items():
        count = at_once[name]
        lanes = [threading.Thread(target=lane, args=(own[n::count],)) for n in range(count)]
        for thread in lanes:
            thread.start()
        for thread in lanes:
            thread.join()
    wait_for_a_line(scorers)
    for process in baselines:
        process.wait()
    limit.cancel()
    let_go(scorers)
    for process in scorers:
        process.wait()


def shares(tunings: dict[str, Any], chosen: dict[str, str]) -> dict[str, Any]:
    """Of the speed of the best configs: over the kernels of a step, and for each tuning."""
    best, own, each = 0.0, 0.0, {}
    for name, tuning in tunings.items():
        fastest = min(filter(None, tuning["us"].values()))[-1]
        picked = tuning["us"][chosen[name]][-1]
        best, own = best + tuning["calls"] * fastest, own + tuning["calls"] * picked
        each[name] = fastest / picked
    return {"share": best / own, "share_of_each_tuning": list(each.values())}


def figures_of(operation: str, folder: Path) -> dict[str, Any]:
    scores = json.loads((folder / f"{operation}-scores.json").read_text())
    tunings = scores["tunings"]
    first = {name: next(x for x in own["us"] if own["us"][x]) for name, own in tunings.items()}
    sides = {"first config": shares(tunings, first)}
    for name in MODES:
        if (path := folder / f"{operation}.{name}.json").exists():
            side = json.loads(path.read_text())
            side.pop("digests", None)
            scored = shares(tunings, side.pop("chosen")) if "chosen" in side else {}
            sides[name] = side | scored | scores["sides"].get(name, {})
    for name in sides.keys() & {"predict", "timed"} if "triton" in sides else ():
        sides[name]["sooner"] = sides["triton"]["seconds"] / sides[name]["seconds"]
    counts = {"tunings": len(tunings), "configs": sum(len(x["us"]) for x in tunings.values())}
    return {x: scores.get(x) for x in ("card", "versions", "host_us")} | counts | {"sides": sides}


def report(operations: Sequence[str], folder: Path) -> dict[str, Any]:
    found = {operation: figures_of(operation, folder) for operation in operations}
    means: dict[str, dict[str, float]] = {}
    for name in "first config", *MODES:
        own = [each["sides"].get(name, {}) for each in found.values()]
        whole = (x for x in ("sooner", "share") if all(x in each for each in own))
        means[name] = {x: geometric_mean(each[x] for each in own) for x in whole}
        if "share" in means[name]:
            pooled = (share for each in own for share in each["share_of_each_tuning"])
            means[name]["share_of_a_tuning"] = geometric_mean(pooled)
    return {"geometric_means": means, "operations": found}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--operations", nargs="+", default=OPERATIONS, choices=OPERATIONS)
    parser.add_argument(
        "--sides", nargs="*", default=[*MODES, "scores"], choices=[*MODES, "scores"]
    )
    parser.add_argument("--seconds", type=float, default=900, help="the limit of the baselines")
    parser.add_argument("--at-once", type=int, default=1, help="operations with the variable at 1")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory() as scratch:
        measure(options, Path(scratch))
    text = json.dumps(report(options.operations, options.folder))
    print(json.dumps(json.loads(text, parse_float=lambda x: round(float(x), 4)), indent=1))


if __name__ == "__main__":
    main()
