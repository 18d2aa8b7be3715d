from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from gemmpick.core.errors import InputError
from gemmpick.core.gpu import Gpu
from gemmpick.estimate.result import Estimate
from gemmpick.experiments.api.inputs import (
    File,
    SelectorLike,
    WorkloadLike,
    counts_of,
    files_among,
    listed,
    selector_of,
)
from gemmpick.experiments.api.progress import NoteCollector
from gemmpick.files import check_destination


def estimate(
    model: WorkloadLike | dict[Any, Any],
    *,
    gpu: Gpu | str | None = None,
    tokens: int | Iterable[int] | None = None,
    tensor_parallel: int = 1,
    dtype: Any = None,
    selector: SelectorLike | None = None,
    report: File | None = None,
) -> Estimate:
    """Predict the GEMM time of a model or a workload, with torch and with gemmpick.

    `model` is a Hugging Face config (its file, its folder, or `config.to_dict()`) or a workload.
    """
    from gemmpick.estimate import page, steps
    from gemmpick.estimate.times import LayerTimes
    from gemmpick.selector.installed import INSTALLED
    from gemmpick.workloads.json_files import CONFIG_KEYS, config_at, file_or_config, folder_of
    from gemmpick.workloads.model_config import TOKENS

    path = Path(model) if isinstance(model, str | os.PathLike) else None
    if report:
        inputs = [path and file_or_config(path), *files_among([selector])]
        check_destination("--report", Path(report), inputs)
    predictor = LayerTimes(INSTALLED if selector is None else selector_of(selector), gpu)
    config: Any = model if isinstance(model, dict) and model.keys() & CONFIG_KEYS else None
    if config := config or (path and config_at(path)):
        counts = TOKENS if tokens is None else listed(tokens)
        name = path or "the model"
        folder = folder_of(file_or_config(path)) if path else None
        result = steps.of_config(name, config, predictor, counts, tensor_parallel, dtype, folder)
    elif tokens is not None or tensor_parallel != 1:
        raise InputError("--tokens and --tensor-parallel are for a model's config, not a workload")
    elif path and path.is_fifo():  # its start has been read
        raise InputError(f"{path} is a pipe: save a workload or a trace as a file")
    else:
        notes = NoteCollector()
        problems = counts_of(model, "rc", dtype or "bfloat16", notes, operation=None)
        result = steps.of_workload(path or "the workload", problems, predictor, notes.texts)
    if report:
        page.write(result, Path(report))
    return result
