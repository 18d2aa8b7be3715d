"""The findings of `bench`."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import VENDOR, Instance
from gemmpick.core.problem import Problem
from gemmpick.kernels import operation_of
from gemmpick.report.findings import Distribution, Findings, Result, Run
from gemmpick.report.wording import bench_remarks, bench_scope, peer_remarks

_MISSING = {
    "efficiency": "Only the picks and torch were timed, so the tuned instance is not known. "
    "Add --peers exhaustive to time the whole space.",
    "predictions": "bench compares no predicted times. See evaluate --report.",
    "importance": "bench sees only the picks. See evaluate --report.",
}


def of_bench(
    report: Mapping[str, Any],
    problems: Iterable[Problem],
    picks: Iterable[Instance],
    gpu: Gpu,
    sources: Mapping[str, str],
) -> Findings:
    """`report` is what `bench` gave for these problems and picks. `sources` names the files."""
    named = {str(problem): problem for problem in problems}
    space = operation_of(next(iter(named.values()))).space.instances()
    family_of = {each.name: each.family for each in (*space, *picks)}

    def run(name: str, us: float) -> Run:
        return Run(name, family_of[name], us)

    results = [
        Result(
            named[row["problem"]],
            row["count"],
            run(row["instance"], row["time_us"]),
            run(row["tuned"], _tuned_us(row)) if "tuned" in row else None,
            row["torch_us"],
        )
        for row in report["results"]
        if "speedup" in row
    ]
    peers = report.get("peers", {})
    versions = {
        f"peer {name}": each["version"] for name, each in peers.items() if "version" in each
    }
    return Findings(
        title=f"Picks against torch, live on {gpu.name}",
        facts={**sources, "timing": report["method"], **report["versions"], **versions},
        remarks=[bench_scope(report), *bench_remarks(report)],
        summary=report,
        results=results,
        unit="problems",
        vendor=VENDOR.name,
        gpu=gpu,
        methods=_methods(results),
        failures=[(row["problem"], row["detail"]) for row in report["results"] if "detail" in row],
        missing=_MISSING,
        peer_remarks=peer_remarks(report),
    )


def _tuned_us(row: Mapping[str, Any]) -> float:
    """A second timing of an outlier is scaled to the first, which the other times are from."""
    second = row.get("retimed", row)
    return second["tuned_us"] * (row["time_us"] / second["time_us"])


def _methods(results: Iterable[Result]) -> dict[str, Distribution]:
    times = [(each.tuned.us, each.picked.us, each.vendor_us) for each in results if each.tuned]
    if not times:
        return {}
    tuned, picked, vendor = np.array(times).T
    return {
        name: Distribution(np.minimum(tuned / us, 1), np.ones(len(times)))
        for name, us in (("selector", picked), ("vendor", vendor))
    }
