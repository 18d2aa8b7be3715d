"""A selector becomes champion, and is installed, only if it is no worse on the audit set."""

from collections.abc import Mapping

import numpy as np

from gemmpick.experiments.tracking.registry import Registry
from gemmpick.models.evaluation import Report
from gemmpick.models.scoring import Scores
from gemmpick.models.timings import Timings
from gemmpick.selector.file import SelectorFile
from gemmpick.selector.installed import VENDOR_ONLY
from gemmpick.selector.measured import with_winners
from gemmpick.tune import user_selectors
from gemmpick.tune.candidate import Candidate


def promote(candidate: Candidate, registry: Registry) -> Report:
    """Where the new model loses, the current one is tried with the workload's winners added."""
    rivals = _rivals(registry)
    report = _tried(candidate, rivals, registry)
    if report["promoted"] or not candidate.winners:
        return report
    kept = rivals["current"]
    kept = kept._replace(about=kept.about | {"dataset": candidate.file.about["dataset"]})
    second = _tried(candidate._replace(file=kept), rivals, registry)
    return second | {"refused_tree": report} if second["promoted"] else report


def promote_winners(workload: Timings, registry: Registry) -> Report:
    """Adds them to the selector in use. No other pick changes, so no audit set is needed."""
    rivals = _rivals(registry)
    file = rivals["current"]
    if not user_selectors.path_for(registry.gpu, registry.operation).exists():
        file = rivals.get("champion", file)  # or what is shipped would take its place
    candidate = Candidate(file, workload.fastest_instances, workload, workload)
    return _tried(candidate, rivals, registry, scored_on="workload")


def _rivals(registry: Registry) -> dict[str, SelectorFile]:
    gpu = registry.gpu
    rivals = {
        "current": user_selectors.serving(gpu, registry.operation),
        "torch": VENDOR_ONLY._replace(gpu=gpu),
    }
    if champion := registry.champion():
        file = registry.selector(champion)._replace(gpu=gpu)
        # They differ when another machine shares the registry.
        if file != rivals["current"] and user_selectors.operation_served(file):
            rivals["champion"] = file
    return rivals


def _tried(
    candidate: Candidate,
    rivals: Mapping[str, SelectorFile],
    registry: Registry,
    scored_on: str = "audit",
) -> Report:
    # What is scored is what a user would load.
    file = SelectorFile.from_json(with_winners(candidate.file, candidate.winners).to_json())
    audit = _compared(candidate.audit, file, rivals)
    mean = audit["efficiency"]["mean"]
    lost_to = [name for name, its in audit["rivals"].items() if mean < its["efficiency"]["mean"]]
    report = audit | {"gpu": file.gpu.name, "promoted": not lost_to, "lost_to": lost_to}
    report["scored_on"] = scored_on
    if candidate.winners:
        workload = candidate.workload
        timed = {"instances_timed": float(np.median(workload.timed.sum(axis=1)))}
        report["workload"] = _compared(workload, file, rivals) | timed

    version, run = registry.register(file, report)
    report |= {"model": registry.name, "version": version, "run_id": run, "selector": None}
    if not lost_to:
        with user_selectors.installing(file) as path:
            registry.promote(version)
        report["selector"] = str(path)
    return report


def _compared(timings: Timings, file: SelectorFile, rivals: Mapping[str, SelectorFile]) -> Report:
    others = {name: Scores.of_selector(timings, each).summary() for name, each in rivals.items()}
    return Scores.of_selector(timings, file).summary() | {"rivals": others}
