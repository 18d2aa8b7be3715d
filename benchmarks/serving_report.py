"""The table of a run of serving.py. As a script, it prints the table of a `serving.jsonl`."""

import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np

Record = dict[str, Any]
COMPARED = "on", "control"  # each with "off"


def differences(found: Path | str, expected: Path | str) -> dict[str, Record]:
    """For each step of two files of logits, how far the rows are apart, relative to their size."""
    steps = {}
    with np.load(found) as ours, np.load(expected) as theirs:
        for step, rows in theirs.items():
            errors = np.linalg.norm(ours[step] - rows, axis=1) / np.linalg.norm(rows, axis=1)
            errors = np.nan_to_num(errors, nan=np.inf)
            steps[step] = {"median": float(np.median(errors)), "worst": float(errors.max())}
    return steps


def table(records: Sequence[Record]) -> Iterator[str]:
    def of(part: str) -> dict[tuple[str, str], Record]:
        return {(x["model"], x["side"]): x for x in records if x["part"] == part}

    yield from step_lines(of("steps"), of("difference"))
    rates = {side: x["tokens_per_second"] for (_, side), x in of("throughput").items()}
    for side, rate in rates.items():
        gain = f", {rate / rates['off']:.3f}x" if side != "off" and "off" in rates else ""
        yield f"tokens a second, {side}: {rate:.0f}{gain}"
    starts = {side: x for (_, side), x in of("startup").items()}
    for side, start in starts.items():
        has_base = side != "off" and "off" in starts
        cost = f", {start['seconds'] / starts['off']['seconds']:.3f}x" if has_base else ""
        note = "" if start["graph_was_cached"] else " (vLLM compiled its graph again)"
        yield f"start-up with a filled cache, {side}: {start['seconds']:.1f} s{cost}{note}"
    if ours := [x for x in records if x["part"] == "engine" and x["side"] == "on"]:
        compiles, loads = (
            sum(x["while_serving"].get(f"gemmpick_{what}", 0) for x in ours)
            for what in ("compiles", "loads")
        )
        yield f"gemmpick's kernels while serving: {compiles} compiled, {loads} read from disk"
    for (model, side), end in of("end").items():
        if end["failed"]:
            yield f"FAILED: {model} {side}"


def step_lines(
    timed: dict[tuple[str, str], Record], logits: dict[tuple[str, str], Record]
) -> Iterator[str]:
    if not timed:
        return
    first = next(iter(timed.values()))
    yield f"{first['gpu']}: a step's GPU time with the switch off, over that of each side"
    names = "".join(f"{name:>11}" for name in [*first["steps"], "mean", "logits"])
    yield f"{'':27}{names}"
    gains: dict[str, dict[str, list[float]]] = {side: {} for side in COMPARED}
    for model in sorted({model for model, side in timed if side == "off"}):
        base = [step["gpu_ms"] for step in timed[model, "off"]["steps"].values()]
        yield f"{model:19}{'off, ms':8}" + "".join(f"{ms:11.3f}" for ms in base)
        for side in COMPARED:
            if (model, side) in timed:
                times = [step["gpu_ms"] for step in timed[model, side]["steps"].values()]
                row = gains[side][model] = [off / ms for off, ms in zip(base, times, strict=True)]
                cells = [*row, geometric_mean(row)]
                if (model, side) in logits:
                    cells.append(max(x["median"] for x in logits[model, side]["steps"].values()))
                yield f"{'':19}{side:8}" + "".join(f"{cell:11.3f}" for cell in cells)
    for side, rows in gains.items():
        if every := [gain for row in rows.values() for gain in row]:
            moe = [gain for model, row in rows.items() if "a3b" in model for gain in row]
            of_moe = f", of the MoE models {geometric_mean(moe):.3f}x" if moe else ""
            mean = f"mean of {len(rows)} models {geometric_mean(every):.3f}x"
            yield f"{side}: {mean}{of_moe}, worst step {min(every):.3f}x"


if __name__ == "__main__":
    lines = Path(sys.argv[1]).read_text(encoding="utf-8").splitlines()
    print(*table([json.loads(line) for line in lines]), sep="\n")
