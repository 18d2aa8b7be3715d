"""vLLM with and without GEMMPICK_ENABLE=1, on models with random weights.

    python benchmarks/serving.py --out FOLDER [--vllm FOLDER]

Each engine is a process. The sides differ only in the variable, which "off" and "control" leave
unset, and they share vLLM's compile cache. gemmpick must be installed, or vLLM finds no plugin.

    steps       The GPU's time for a step of decoding at four batch sizes, and for a prefill.
    logits      How far each side's logits are from those of "off", on the same tokens. Rounding
                sends some tokens to other experts, so the table has the median row.
    throughput  Tokens a second by the wall clock, for Qwen3-30B-A3B in fp8 at full depth.
    startup     That model's start, once an earlier start has filled the caches.

The folder gets serving.jsonl, a record for each result as it arrives, and the engines' serving.log.
"""

import argparse
import json
import os
import signal
import sys
import time
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from serving_models import FULL_DEPTH, MODELS, engine_arguments, gib_of
from serving_report import differences, table
from serving_schedule import Job, Record, Schedule, free_gib

SIDES = "off", "on", "control"
PARTS = "steps", "logits", "throughput", "startup"


def parse() -> argparse.Namespace:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="FOLDER")
    add("--vllm", type=Path, metavar="FOLDER", help="that holds vLLM, unless it is installed")
    add("--models", nargs="+", choices=MODELS, default=list(MODELS), help="for steps and logits")
    add("--sides", nargs="+", choices=SIDES, default=SIDES)
    add("--parts", nargs="+", choices=PARTS, default=PARTS)
    add("--depth", type=int, default=48, help="layers, for throughput and startup")
    add("--work", type=Path, metavar="FOLDER", help="keep the caches and the logits here")
    add("--filled", action="store_true", help="an earlier run has filled the caches in --work")
    add("--gib", type=float, help="of the GPU's memory to fill; by default, all that is free")
    add("--limit", type=float, default=3600, metavar="SECONDS", help="stop, and print what is in")
    return parser.parse_args()


def job_of(model: str, config: Record, side: str, parts: list[str], is_timed: bool = True) -> Job:
    arguments = engine_arguments(config, has_all_graphs=model not in MODELS)
    return Job(model, config, side, parts, gib_of(config), arguments, is_timed)


def short_jobs(options: argparse.Namespace) -> list[Job]:
    """The slowest to start come first. The others then find vLLM's compile cache filled."""

    def place(job: Job) -> int:
        has_blocks = "weight_block_size" in job.config.get("quantization_config", {})
        # DeepGEMM compiles its kernels one at a time.
        return {"on": 0, "off": 1 if has_blocks else 2, "control": 3}[job.side]

    parts = [part for part in options.parts if part in ("steps", "logits")]
    jobs = [
        job_of(model, MODELS[model], side, parts, "steps" in parts)
        for model in options.models
        for side in options.sides
    ]
    return sorted(jobs, key=place) if parts else []


def plan(options: argparse.Namespace) -> list[list[Job]]:
    """Groups of jobs. Each starts when the one before it has ended."""
    name = f"qwen3-30b-a3b-fp8-{options.depth}-layers"
    config = FULL_DEPTH | {"num_hidden_layers": options.depth}
    parts = [part for part in options.parts if part in ("throughput", "startup")]
    deep = [job_of(name, config, side, parts) for side in options.sides] if parts else []
    filling = [
        job_of(name, config, job.side, ["throughput"], is_timed=False)
        for job in deep
        if job.side != "control" and not options.filled
    ]
    return [short_jobs(options) + filling, deep]


class Results:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.records: list[Record] = []
        self._folder, self._began = folder, time.monotonic()
        self._logits: dict[str, dict[str, str]] = {}

    def add(self, record: Record) -> None:
        name, seconds = f"{record['model']} {record['side']}", time.monotonic() - self._began
        if record["part"] == "logits":
            return self._compare(record)
        if record["part"] == "end":
            lines = record.pop("log").splitlines()
            self._append("serving.log", "\n".join([f"=== {name}", *lines]))
            record["said"] = [x[:400] for x in lines if "gemmpick" in x and 'File "' not in x][:8]
            print(f"{seconds:4.0f} s  {name} {'failed' if record['failed'] else 'is done'}")
            if record["failed"]:
                print(*(f"    {line[:200]}" for line in lines[-8:]), sep="\n")
        self.records.append(record)
        self._append("serving.jsonl", json.dumps(record | {"at_seconds": round(seconds, 1)}))

    def _compare(self, record: Record) -> None:
        files = self._logits.setdefault(record["model"], {})
        files[record["side"]] = record.pop("file")
        for side in set(files) - {"off"} if "off" in files else ():
            steps = differences(files.pop(side), files["off"])
            self.add(record | {"part": "difference", "side": side, "steps": steps})

    def _append(self, name: str, line: str) -> None:
        with (self._folder / name).open("a", encoding="utf-8") as file:
            file.write(line + "\n")


def main() -> None:
    options = parse()
    if options.vllm:
        paths = [str(options.vllm.resolve()), os.environ.get("PYTHONPATH")]
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    if not ((options.vllm / "vllm").is_dir() if options.vllm else find_spec("vllm")):
        sys.exit("vLLM is missing: install it, or name the folder that holds it with --vllm")
    deadline, gib = time.monotonic() + options.limit, options.gib or free_gib()
    results = Results(options.out)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        try:
            for jobs in plan(options):
                schedule = Schedule(jobs, (options.work or Path(scratch)).resolve(), gib)
                with closing(schedule.run(deadline)) as records:
                    for record in records:
                        results.add(record)
        finally:
            print(*table(results.records), sep="\n", flush=True)
    if time.monotonic() > deadline or any(record.get("failed") for record in results.records):
        sys.exit(1)


if __name__ == "__main__":
    main()
