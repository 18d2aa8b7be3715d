"""How each peer did, from the rows of a run."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from gemmpick.bench.peers import EXHAUSTIVE, TORCH
from gemmpick.bench.rows import Row, spread
from gemmpick.dataset import Outcome


def of_peer(name: str, rows: Sequence[Row]) -> Row:
    """Speeds are over the problems on which the peer, the pick and torch were all right."""
    pairs = [(row, each) for row in rows if (each := _cell_in(row, name))]
    figures: Row = {"problems": len(pairs)}
    for outcome in Outcome:
        figures[outcome.value] = sum(each["outcome"] == outcome for _, each in pairs)
    timed = [(row, each) for row, each in pairs if "time_us" in row and "time_us" in each]
    figures["compared"] = len(timed)
    if not timed:
        return figures
    cells = [each for _, each in timed]
    # Working ahead shares the cores and the card, so its seconds overstate the cost of tuning.
    alone = [each for each in cells if "ahead_s" not in each]
    seconds = [each["tuning_s"] for each in alone or cells]
    figures |= {
        "our_speedup": spread([each["time_us"] / row["time_us"] for row, each in timed]),
        "speedup": spread([row["torch_us"] / each["time_us"] for row, each in timed]),
        "tuning_s": {"median": statistics.median(seconds), "total": sum(seconds)},
    }
    if ahead := [each["tuning_s"] for each in cells if "ahead_s" in each]:
        figures["ahead"] = {"problems": len(ahead), "median_s": statistics.median(ahead)}
    if "floor_us" in timed[0][0]:
        mean = statistics.geometric_mean
        figures["roofline"] = mean(row["floor_us"] / each["time_us"] for row, each in timed)
        figures["our_roofline"] = mean(row["floor_us"] / row["time_us"] for row, _ in timed)
    return figures


def _cell_in(row: Mapping[str, Any], name: str) -> Row | None:
    if name == TORCH and "torch_us" in row:
        return {"outcome": Outcome.OK, "time_us": row["torch_us"], "tuning_s": 0.0}
    if name == EXHAUSTIVE and "tuned_us" in row:
        return {"outcome": Outcome.OK, "time_us": row["tuned_us"], "tuning_s": row["tuning_s"]}
    return row.get("peers", {}).get(name)
