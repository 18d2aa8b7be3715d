from __future__ import annotations

from pathlib import Path
from typing import Any

from gemmpick import extras
from gemmpick.core.errors import InputError
from gemmpick.experiments.api.inputs import (
    File,
    SelectorLike,
    TimingsLike,
    dataset_of,
    files_among,
    selector_of,
)
from gemmpick.experiments.api.progress import QUIET, Progress
from gemmpick.experiments.api.results import Evaluation, kept_on_error
from gemmpick.report.text import check_report_path


def evaluate(
    dataset: TimingsLike | None = None,
    selector: SelectorLike | None = None,
    *,
    held_out: bool = False,
    report: File | None = None,
    progress: Progress = QUIET,
) -> Evaluation:
    """Score a selector's picks against the tuned ones, from stored timings.

    The defaults are the bundled H100 dataset and the shipped H100 selector.
    """
    extras.require("train", needs_xgboost=bool(report))
    from gemmpick.dataset import BUNDLED
    from gemmpick.models import evaluation
    from gemmpick.selector.installed import SHIPPED_FOLDER

    given: dict[str, Any] = {
        "dataset": BUNDLED if dataset is None else dataset,
        "selector": Path(SHIPPED_FOLDER, "h100.json") if selector is None else selector,
    }
    if report:
        check_report_path(Path(report), files_among(given.values()))
    file = selector_of(given["selector"]).file
    timings = dataset_of([given["dataset"]], file.gpu.name, file.gpu.sms)
    file = evaluation.as_run_on(timings, file)
    figures = evaluation.evaluate(timings, file, held_out)
    result = Evaluation(figures)
    if report:
        with kept_on_error(result):
            if result.efficiency is None:
                raise InputError("--report needs several timings of a problem, not only winners")
            progress.say(f"Writing {report} ...")
            from gemmpick.report import page, stored

            sources = {role: path.name for role in given for path in files_among([given[role]])}
            page.write(stored.of_evaluation(timings, file, figures, sources), Path(report))
    return result
