"""Whole programs with `enable()` and with `patch`, against torch alone.

    python benchmarks/programs.py [GROUP...] [--seconds S] [--selector FILE] [--json FILE]

Needs transformers and peft, and downloads nothing. Four sides take turns on one model, in random
order: torch, a control that is torch again, `enable()` and `patch`. A speed-up is the median over
the rounds of torch's time over the side's. A step is timed on the host, until the card is done.
"""

import gc
import random
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from program_models import CUDA
from program_steps import GROUPS, Program, Step, captured, seconds_of
from runtime_results import Results, parser_for
from sides import SIDES, restore_torch, switched

import gemmpick
from gemmpick.kernels.card import describe
from gemmpick.runtime import warming
from gemmpick.workloads import read_workload

LEAST_ROUNDS, MOST_ROUNDS = (12, 400) if CUDA else (1, 1)
TURN_SECONDS = 0.004  # a shorter step is repeated within its turn
SETTLING_STEPS = 2  # after a switch, a short program's first steps take up to 7% longer


def compile_together(step: Step) -> None:
    """The kernels would otherwise compile one by one, on first use."""
    with tempfile.TemporaryDirectory() as folder:
        with gemmpick.record(path := Path(folder, "gemms.csv")):
            step()
        problems = set(read_workload([path]).counts)
    if CUDA:
        warming.compile_all(warming.needed(problems, describe(0), 0))
    restore_torch()


def profile(step: Step) -> dict[str, Any]:
    """Microseconds that each of torch's products took on the host and on the card."""
    with torch.profiler.profile(record_shapes=True) as profiler:
        seconds_of(step, 1)
    events = profiler.key_averages(group_by_input_shape=True)
    return {
        f"{x.key} {x.input_shapes[:3]}": [
            x.count,
            round(x.cpu_time_total),
            round(x.device_time_total),
        ]
        for x in events
        if x.key.startswith("aten::") and x.key.endswith("mm")
    }


def measure(program: Program, seconds: float, profiles: bool) -> dict[str, Any]:
    compile_together(program.step)
    steps, results, row = {}, {}, {"program": program.name, "calls": {}}
    for side in SIDES:
        with switched(side, program.model):
            gemmpick.coverage(reset=True)  # or the last side's capture would be counted
            results[side] = program.step().float().clone()
            if covered := gemmpick.coverage(reset=True):
                ours = sum(each.calls for each in covered if each.instance)
                row["calls"][side] = {"offered": sum(each.calls for each in covered), "ours": ours}
            steps[side] = captured(program.step) if program.in_graph and CUDA else program.step
    for side in SIDES:
        with switched(side, program.model):
            once = seconds_of(steps[side], 1)
    repeats = max(1, round(TURN_SECONDS / once)) if program.is_repeatable else 1
    times: dict[str, list[float]] = {side: [] for side in SIDES}
    deadline = time.perf_counter() + seconds * (1 if program.is_repeatable else 3)
    gc.collect()
    gc.disable()
    for done in range(MOST_ROUNDS):
        if done >= LEAST_ROUNDS and time.perf_counter() > deadline:
            break
        for side in random.sample(SIDES, len(SIDES)):
            with switched(side, program.model):
                if program.is_repeatable and once < 4 * TURN_SECONDS:
                    for _ in range(SETTLING_STEPS):
                        seconds_of(steps[side], 1)
                times[side].append(seconds_of(steps[side], repeats))
    gc.enable()
    for side in ("torch", "enable") if profiles else ():
        with switched(side):
            row[f"profile of {side}"] = profile(program.step)
    gemmpick.coverage(reset=True)
    reference = results["torch"]
    row |= {"rounds": len(times["torch"]), "torch_ms": 1e3 * statistics.median(times["torch"])}
    for side in SIDES[1:]:
        ratios = [base / own for base, own in zip(times["torch"], times[side], strict=True)]
        difference = float((results[side] - reference).norm() / reference.norm())
        row[side] = {
            "speedup": statistics.median(ratios),
            "of_totals": sum(times["torch"]) / sum(times[side]),
            "difference": difference if program.is_repeatable else None,
        }
    return row


def main() -> None:
    groups = {group.__name__: group for group in GROUPS}
    parser = parser_for(__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join(groups))
    parser.add_argument("--seconds", type=float, default=3, help="of timing, for each program")
    parser.add_argument("--selector", type=Path, metavar="FILE")
    parser.add_argument(
        "--profile", action="store_true", help="add each product's times to the JSON"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.groups) - set(groups):
        parser.error(f"unknown group {unknown.pop()!r}: use some of {', '.join(groups)}")
    gemmpick.configure(selector=arguments.selector)
    # cuDNN plans its attention again for each new length, and whoever goes first would pay.
    torch.backends.cuda.enable_cudnn_sdp(False)
    results, rows = Results(arguments.json), []
    print(f"{'':52} torch ms  rounds  control   enable    patch  difference")
    for name in arguments.groups or groups:
        try:
            for program in groups[name]():
                rows.append(row := measure(program, arguments.seconds, arguments.profile))
                results.add(**row)
                speedups = "".join(f"{row[side]['speedup']:9.3f}" for side in SIDES[1:])
                difference = f"{row['enable']['difference'] or 0:12.1e}"
                start = f"{program.name:52}{row['torch_ms']:9.2f}{row['rounds']:8}"
                print(start + speedups + difference, flush=True)
        except Exception as error:  # such as a layer that downloads its kernel
            print(f"{name} did not run: {type(error).__name__}: {error}", flush=True)
            results.add(group=name, error=f"{type(error).__name__}: {error}"[:300])
    for title, summary in (("geometric mean", statistics.geometric_mean), ("worst", min)):
        figures = (summary([row[side]["speedup"] for row in rows]) for side in SIDES[1:])
        print(f"{title:69}" + "".join(f"{each:9.3f}" for each in figures))


if __name__ == "__main__":
    main()
