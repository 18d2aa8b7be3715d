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
    engine: str = "transformers",
    tokens: int | Iterable[int] | None = None,
    requests: int | None = None,
    tensor_parallel: int = 1,
    dtype: Any = None,
    selector: SelectorLike | None = None,
    report: File | None = None,
) -> Estimate:
    """Predict the GEMM time of a model or a workload in `engine`, without gemmpick and with it.

    `model` is a checkpoint's folder, its id on the Hugging Face Hub, a config (its file, or
    `config.to_dict()`) or a workload. With `requests`, the head scores each one's last token.
    """
    from gemmpick.estimate import page, steps
    from gemmpick.estimate.times import LayerTimes
    from gemmpick.selector.installed import INSTALLED
    from gemmpick.workloads.json_files import CONFIG_KEYS
    from gemmpick.workloads.model_config import TOKENS, check_engine, read_model
    from gemmpick.workloads.model_config.source import config_of, model_at
    from gemmpick.workloads.text import errors_naming

    check_engine(engine)
    path = Path(model) if isinstance(model, str | os.PathLike) else None
    if report:
        held = [*path.glob("*.json"), *path.glob("*.safetensors")] if path and path.is_dir() else []
        check_destination("--report", Path(report), [path, *held, *files_among([selector])])
    predictor = LayerTimes(INSTALLED if selector is None else selector_of(selector), gpu, engine)
    is_config = isinstance(model, dict) and model.keys() & CONFIG_KEYS
    config: Any = model
    if source := config_of(config) if is_config else path and model_at(path):
        steps.check_steps(counts := TOKENS if tokens is None else listed(tokens))
        with errors_naming(name := path or "the model"):
            found = read_model(source, tensor_parallel, dtype=dtype, engine=engine)
        result = steps.of_model(name, found, predictor, counts, requests, tensor_parallel)
    elif path and path.is_fifo():  # its start has been read
        raise InputError(f"{path} is a pipe: save a workload or a trace as a file")
    else:
        notes = NoteCollector()
        problems = counts_of(model, "rc", dtype or "bfloat16", notes, None, engine)
        # Only now, so that a damaged config gets the reader's own message.
        if tokens is not None or requests is not None or tensor_parallel != 1:
            options = "--tokens, --requests and --tensor-parallel"
            raise InputError(f"{options} are for a model's config, not a workload")
        result = steps.of_workload(path or "the workload", problems, predictor, notes.texts)
    if report:
        page.write(result, Path(report))
    return result
