from __future__ import annotations

from pathlib import Path
from typing import Any

from gemmpick import extras
from gemmpick.experiments.api.inputs import File, SelectorLike, TimingsLike, dataset_of, files_among
from gemmpick.experiments.api.progress import QUIET, Progress
from gemmpick.experiments.api.results import Comparison, kept_on_error
from gemmpick.experiments.api.stored_selectors import file_of
from gemmpick.report.text import check_report_path


def compare(
    a: SelectorLike,
    b: SelectorLike,
    dataset: TimingsLike | None = None,
    *,
    tracking_uri: str | None = None,
    report: File | None = None,
    progress: Progress = QUIET,
) -> Comparison:
    """Score two selectors on the same problems, none of which either was trained on.

    A selector may also be `runs:/ID`. The default dataset is the bundled H100 one.
    """
    extras.require("train", needs_xgboost=False)
    from gemmpick.dataset import BUNDLED
    from gemmpick.models import comparison
    from gemmpick.models.evaluation import as_run_on

    given: dict[str, Any] = {"A": a, "B": b, "dataset": BUNDLED if dataset is None else dataset}
    if report:
        check_report_path(Path(report), files_among(given.values()))
    first, second = (file_of(each, tracking_uri) for each in (a, b))
    timings = dataset_of([given["dataset"]], first.gpu.name, first.gpu.sms)
    progress.say(f"Looking among {len(timings.problems):,} problems for those new to both ...")
    compared = comparison.compare(timings, *(as_run_on(timings, x) for x in (first, second)))
    result = Comparison(compared.report)
    if report:
        with kept_on_error(result):
            progress.say(f"Writing {report} ...")
            from gemmpick.report import page

            sources = {role: _name(each) for role, each in given.items() if files_among([each])}
            page.write_comparison(compared, sources, Path(report))
    return result


def _name(source: File) -> str:
    """A file without its folder, or a run."""
    return str(source) if str(source).startswith("runs:") else Path(source).name
