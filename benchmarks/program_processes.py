"""Whole programs with GEMMPICK_ENABLE=1 and nothing else, against torch alone.

    python benchmarks/program_processes.py GROUP [--seconds S] [--json FILE]

The programs are those of programs.py. Three processes each build the model, and take turns in
random order: torch, a control that is torch again, and one that has the variable. gemmpick must be
installed, since the variable works through an entry point.
"""

import gc
import multiprocessing
import os
import random
import statistics
import sys
import time
from importlib.metadata import entry_points
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import torch
from runtime_results import Results, parser_for

import gemmpick

VARIABLES = {"torch": "0", "control": "0", "variable": "1"}
LEAST_ROUNDS = 12 if torch.cuda.device_count() else 1
SETTLING_STEPS, TIMED_STEPS = 2, 3  # of a turn. A process that has waited is slow at first.


def serve(group: str, parent: Connection) -> None:
    """Sends each program's name, result and calls, and then a time for each True that it gets."""
    from program_models import CUDA
    from program_steps import GROUPS, captured, seconds_of

    torch.backends.cuda.enable_cudnn_sdp(False)  # as in programs.py
    for program in {each.__name__: each for each in GROUPS}[group]():
        result = program.step().float().cpu().numpy()
        calls: dict[str, int] = {}
        for row in gemmpick.coverage(reset=True) if "gemmpick.runtime" in sys.modules else ():
            name = f"{row.problem.operation} on {'gemmpick' if row.instance else 'torch'}"
            calls[name] = calls.get(name, 0) + row.calls
        step = captured(program.step) if program.in_graph and CUDA else program.step
        gc.collect()
        gc.disable()
        parent.send((program.name, result, calls))
        while parent.recv():
            seconds_of(step, SETTLING_STEPS)
            parent.send(seconds_of(step, TIMED_STEPS))
        gc.enable()
        if "gemmpick.runtime" in sys.modules:
            gemmpick.coverage(reset=True)
    parent.send(None)


def started(group: str, variable: str) -> Connection:
    context = multiprocessing.get_context("spawn")
    own, childs = context.Pipe()
    os.environ["GEMMPICK_ENABLE"] = variable
    context.Process(target=serve, args=(group, childs), daemon=True).start()
    childs.close()  # so that a child's failure ends the wait for it
    return own


def measure(sides: dict[str, Connection], seconds: float) -> dict[str, Any] | None:
    """Of the next program, or None after the last."""
    firsts = {side: each.recv() for side, each in sides.items()}
    if firsts["torch"] is None:
        return None
    times: dict[str, list[float]] = {side: [] for side in sides}
    deadline = time.perf_counter() + seconds
    while len(times["torch"]) < LEAST_ROUNDS or time.perf_counter() < deadline:
        for side in random.sample(list(sides), len(sides)):
            sides[side].send(True)
            times[side].append(sides[side].recv())
    for each in sides.values():
        each.send(False)
    name, reference, _ = firsts.pop("torch")
    row = {"program": name, "rounds": len(times["torch"])}
    row["torch_ms"] = 1e3 * statistics.median(times["torch"])
    for side, (_, result, calls) in firsts.items():
        ratios = [base / own for base, own in zip(times["torch"], times[side], strict=True)]
        difference = float(np.linalg.norm(result - reference) / np.linalg.norm(reference))
        row[side] = {"speedup": statistics.median(ratios), "difference": difference, "calls": calls}
    return row


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("group", metavar="GROUP", help="as for programs.py, such as experts")
    parser.add_argument("--seconds", type=float, default=3, help="of timing, for each program")
    arguments = parser.parse_args()
    if not any(each.module == "gemmpick" for each in entry_points(group="torch.backends")):
        parser.error("gemmpick is not installed, so the variable would do nothing")
    sides = {side: started(arguments.group, value) for side, value in VARIABLES.items()}
    results = Results(arguments.json)
    print(f"{'':52} torch ms  rounds  control variable")
    while row := measure(sides, arguments.seconds):
        results.add(**row)
        speedups = "".join(f"{row[side]['speedup']:9.3f}" for side in ("control", "variable"))
        start = f"{row['program']:52}{row['torch_ms']:9.2f}{row['rounds']:8}"
        print(start + speedups, row["variable"]["calls"], flush=True)


if __name__ == "__main__":
    main()
