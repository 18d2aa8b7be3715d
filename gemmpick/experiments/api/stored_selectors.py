"""A selector that may also be named by the MLflow run that holds it."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from gemmpick.core.errors import InputError
from gemmpick.experiments.api.inputs import SelectorLike, selector_of

if TYPE_CHECKING:
    from gemmpick.selector.file import SelectorFile

_RUN = re.compile(r"runs:/(\w+)(/|/model|/selector\.json)?")


def file_of(source: SelectorLike, tracking_uri: str | None) -> SelectorFile:
    if not (isinstance(source, str) and source.startswith("runs:")):
        return selector_of(source).file
    if not (run := _RUN.fullmatch(source)):
        raise InputError(f"a run is written as runs:/ID, not as {source!r}")
    from gemmpick.experiments.tracking.tracker import Store

    store = Store(tracking_uri, must_exist=True)
    with store.in_use(f"cannot read {source} from", "Check the run's id and --tracking-uri"):
        return store.selector_of(run[1])
