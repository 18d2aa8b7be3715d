"""A selector becomes champion, and is installed, only if it is no worse on the audit set."""

from collections.abc import Collection, Mapping

import numpy as np

from gemmpick.experiments.tracking.registry import Registry
from gemmpick.models.evaluation import Report
from gemmpick.models.scoring import Scores
from gemmpick.models.timings import Timings
from gemmpick.selector.file import SelectorFile
from gemmpick.selector.installed import VENDOR_ONLY
from gemmpick.selector.measured import with_winners
from gemmpick.tune import user_selectors
from gemmpick.tune.candidate import Candidate, without


def promote(candidate: Candidate, registry: Registry, wrong: Collection[str] = ()) -> Report:
    """Where the new model loses, the current one is tried with the workload's winners added.

    No selector that is kept picks the `wrong` instances.
    """
    rivals = _rivals(registry)
    report = _tried(candidate, rivals, registry, wrong)
    kept = rivals["current"]
    picks_wrong = any(each.name in wrong and each.legality.kinds != () for each in kept.instances)
    if report["promoted"] or not (candidate.winners or picks_wrong):
        return report
    kept = kept._replace(about=kept.about | {"dataset": candidate.file.about["dataset"]})
    second = _tried(candidate._replace(file=kept), rivals, registry, wrong)
    if second["promoted"]:
        return second | {"refused_tree": report}
    if picks_wrong:
        user_selectors.install(without(rivals["current"], wrong))
    return report


def promote_winners(workload: Timings, registry: Registry, wrong: Collection[str] = ()) -> Report:
    """Adds them to the selector in use. No other pick changes, so no audit set is needed."""
    candidate = Candidate(starting_point(registry), workload.fastest_instances, workload, workload)
    return _tried(candidate, _rivals(registry), registry, wrong, scored_on="workload")


def starting_point(registry: Registry) -> SelectorFile:
    """The selector that a run builds on: the installed one, the champion, or the shipped one."""
    gpu, operation, rivals = registry.gpu, registry.operation, _rivals(registry)
    current = rivals["current"]
    if not user_selectors.operation_served(current):  # it picks another library's kernels
        current = user_selectors.shipped(gpu, operation)
    elif user_selectors.path_for(gpu, operation).exists():
        return current
    return rivals.get("champion", current)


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
    wrong: Collection[str],
    scored_on: str = "audit",
) -> Report:
    file = without(with_winners(candidate.file, candidate.winners), wrong)
    file = SelectorFile.from_json(file.to_json())  # what is scored is what a user would load
    rivals = {name: without(rival, wrong) for name, rival in rivals.items()}
    audit = _compared(candidate.audit, file, rivals)
    mean = audit["efficiency"]["mean"]
    lost_to = [name for name, its in audit["rivals"].items() if mean < its["efficiency"]["mean"]]
    report = audit | {"gpu": file.gpu.name, "promoted": not lost_to, "lost_to": lost_to}
    report["scored_on"] = scored_on
    if candidate.winners:
        workload = candidate.workload
        timed = {"instances_timed": float(np.median(workload.timed_by_problem))}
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
