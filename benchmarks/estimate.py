"""Compare `estimate` with measured GEMM times, without gemmpick and with it.

    python benchmarks/estimate.py --measure programs.json
    python benchmarks/estimate.py [--programs programs.json] [--serving serving.jsonl]

The first times the layers of the transformers programs of programs.py on this card. It needs
transformers, and downloads nothing. The second needs no GPU. It reads that file, and the one that
serving.py writes for vLLM.
"""

import argparse
import json
import os
import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

BEGAN = time.monotonic()
TARGET = 0.05  # of the speed-up's relative error
OFFERED = "picked", "measured"  # the reasons in `coverage` of a call that a selector decided


class Comparison(NamedTuple):
    name: str
    estimated: tuple[float, float]  # microseconds, without gemmpick and with it
    measured: tuple[float, float]
    is_known: bool  # whether the estimate gives a speed-up
    not_reached: list[str]  # layers that it counts as reached, and `coverage` does not

    @property
    def error(self) -> float:
        return speedup(self.estimated) / speedup(self.measured) - 1

    @property
    def is_within_target(self) -> bool:
        return self.is_known and abs(self.error) <= TARGET


def speedup(times: tuple[float, float]) -> float:
    return times[0] / times[1]


def not_offered(steps: Iterable[Any], coverage: Iterable[Sequence[Any]]) -> list[str]:
    """The layers that the steps count as reached, and that no selector decided."""
    offered = {shape(problem) for problem, instance, why in coverage if instance or why in OFFERED}
    reached = {x.problem: x.layer for step in steps for x in step.layers if x.instance}
    return [f"{name} ({x})" for x, name in reached.items() if shape(x) not in offered]


def shape(problem: str) -> str:
    """The same for a problem as an estimate shows it, and as `coverage` does."""
    named = dict(re.findall(r"(\w+)=(\w+)", problem))
    if "gemm" in named:
        hidden, inner = int(named["hidden"]), int(named["intermediate"])
        n, k = (hidden, inner) if named["gemm"] == "down" else (2 * inner, hidden)
        return f"{named['tokens']}x{n}x{k} experts"
    if "m" in named:
        return f"{named['m']}x{named['n']}x{named['k']}"
    return problem.split()[0] + " experts" * ("experts" in named)


def of_programs(path: Path, gpu: str | None) -> Iterator[Comparison]:
    from gemmpick import experiments

    run = json.loads(path.read_text())
    for row in run["results"]:
        steps = []
        for sizes, count in Counter(tuple(each.items()) for each in row["passes"]).items():
            estimate = experiments.estimate(row["config"], gpu=gpu or run["device"], **dict(sizes))
            steps += count * list(estimate.steps)
        yield Comparison(
            row["program"],
            (sum(step.torch_us for step in steps), sum(step.picked_us for step in steps)),
            (row["torch"]["gemm_us"], row["enable"]["gemm_us"]),
            all(step.speedup for step in steps),
            not_offered(steps, row["coverage"]),
        )


def of_serving(path: Path, gpu: str | None) -> Iterator[Comparison]:
    from serving_models import MODELS, PREFILL

    from gemmpick import experiments
    from gemmpick.estimate.reach import FLASHINFER_SWITCH

    records = (json.loads(line) for line in path.read_text().splitlines() if line.strip())
    runs = {(x.get("model"), x.get("side"), x.get("part")): x for x in records}
    for model, config in MODELS.items():
        if not all(sides := [runs.get((model, side, "steps"), {}) for side in ("off", "on")]):
            continue
        off, on = sides
        rows = runs.get((model, "on", "engine"), {}).get("coverage", [])
        coverage = [(row["problem"], row["instance"], row["reason"]) for row in rows]
        had_flashinfer = any("FlashInfer" in reason for *_, reason in coverage)
        for name in off["steps"]:
            tokens = PREFILL if name == "prefill" else int(name.removeprefix("decode_"))
            with mock.patch.dict(os.environ, {FLASHINFER_SWITCH: str(int(had_flashinfer))}):
                (step,) = experiments.estimate(
                    config | {"num_hidden_layers": off["layers"]},
                    gpu=gpu or off["gpu"],
                    engine="vllm",
                    tokens=tokens,
                    requests=1 if name == "prefill" else tokens,
                ).steps
            yield Comparison(
                f"{model} {name}",
                (step.torch_us, step.picked_us),
                (1e3 * off["steps"][name]["gemm_ms"], 1e3 * on["steps"][name]["gemm_ms"]),
                bool(step.speedup),
                not_offered([step], coverage),
            )


def report(title: str, rows: list[Comparison]) -> None:
    print(f"{title:52}{'estimate':>9}{'measured':>9}{'error':>8}{'of the time without':>21}")
    for row in rows:
        estimate = f"{speedup(row.estimated):8.3f}x" if row.is_known else f"{'unknown':>9}"
        errors = f"{row.error:+8.1%}{row.estimated[0] / row.measured[0] - 1:+21.1%}"
        print(f"{row.name:52}{estimate}{speedup(row.measured):8.3f}x{errors}")
        for layer in row.not_reached:
            print(f"  counted as reached, but coverage() shows otherwise: {layer}")
    within = sum(row.is_within_target for row in rows)
    print(f"{within} of {len(rows)} speed-ups are within {TARGET:.0%}\n")


def main(arguments: list[str] | None = None) -> None:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    add = parser.add_argument
    add("--measure", type=Path, metavar="FILE", help="time the programs, and write this file")
    add("--groups", nargs="+", default=[], help="of programs.py; by default all that have a config")
    add("--seconds", type=float, default=55, help="after which no further program is started")
    add("--programs", type=Path, metavar="FILE")
    add("--serving", type=Path, metavar="FILE")
    add("--gpu", help="in place of the card that the files name")
    options = parser.parse_args(arguments)
    if not (options.measure or options.programs or options.serving):
        parser.error("give --measure, --programs or --serving")
    if options.measure:
        import program_gemms

        program_gemms.main(options.measure, options.groups, options.seconds, BEGAN)
    if options.programs:
        report("transformers", list(of_programs(options.programs, options.gpu)))
    if options.serving:
        report("vLLM", list(of_serving(options.serving, options.gpu)))


if __name__ == "__main__":
    main()
