from __future__ import annotations

import re
from typing import TYPE_CHECKING

from gemmpick import extras
from gemmpick.core.errors import InputError
from gemmpick.experiments.api.inputs import SelectorLike, TimingsLike, dataset_of, selector_of
from gemmpick.experiments.api.progress import QUIET, Progress
from gemmpick.experiments.api.results import Comparison

if TYPE_CHECKING:
    from gemmpick.selector.file import SelectorFile

_RUN = re.compile(r"runs:/(\w+)(/|/model|/selector\.json)?")


def compare(
    a: SelectorLike,
    b: SelectorLike,
    dataset: TimingsLike | None = None,
    *,
    tracking_uri: str | None = None,
    progress: Progress = QUIET,
) -> Comparison:
    """Score two selectors on the same problems, none of which either was trained on.

    A selector may also be `runs:/ID`. The default dataset is the bundled H100 one.
    """
    extras.require("train", needs_xgboost=False)
    from gemmpick.dataset import BUNDLED
    from gemmpick.models import comparison

    first, second = (_file_of(each, tracking_uri) for each in (a, b))
    timings = dataset_of([BUNDLED if dataset is None else dataset], first.gpu.name, first.gpu.sms)
    progress.say(f"Looking among {len(timings.problems):,} problems for those new to both ...")
    return Comparison(comparison.compare(timings, first, second))


def _file_of(source: SelectorLike, tracking_uri: str | None) -> SelectorFile:
    if not (isinstance(source, str) and source.startswith("runs:")):
        return selector_of(source).file
    if not (run := _RUN.fullmatch(source)):
        raise InputError(f"a run is written as runs:/ID, not as {source!r}")
    from gemmpick.experiments.tracking.tracker import Store

    store = Store(tracking_uri, must_exist=True)
    with store.in_use(f"cannot read {source} from", "Check the run's id and --tracking-uri"):
        return store.selector_of(run[1])
