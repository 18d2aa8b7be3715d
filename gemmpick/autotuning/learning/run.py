"""From a user's kernel to its selector: collect, train and track."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from gemmpick.autotuning.identity import configs_by_instance, digest_of
from gemmpick.autotuning.learning.benchmarker import SampleCall
from gemmpick.autotuning.learning.collector import UNSAFE, UserKernelCollector
from gemmpick.autotuning.learning.pickling import pickled
from gemmpick.autotuning.storing_autotuner import StoringAutotuner
from gemmpick.core.errors import InputError
from gemmpick.core.gpu import Gpu
from gemmpick.dataset import Dataset, Outcome
from gemmpick.dataset.loading import stored_at
from gemmpick.experiments.api.progress import Progress
from gemmpick.experiments.api.results import Evaluation, TrainResult, kept_on_error
from gemmpick.experiments.tracking.registry import open_store
from gemmpick.models import training
from gemmpick.models.settings import TrainingSettings
from gemmpick.models.split import Split
from gemmpick.selector import Selector
from gemmpick.tune import user_selectors


class LearningRequest(NamedTuple):
    call: Callable[..., Any]
    reference: Callable[..., Any] | None
    tolerance: float | None
    samples: Iterable[Mapping[str, Any]]
    seconds: float
    timeout: float
    seed: int
    tracking_uri: str | None
    copies: list[Path]  # of the selector: files, or folders to ship


def learn(kernel: StoringAutotuner, request: LearningRequest, progress: Progress) -> TrainResult:
    """The result names the last copy of the selector, or else the installed file."""
    tracker = open_store(request.tracking_uri)
    gpu, dataset = _collected(kernel, request, progress)
    progress.say(f"Training on {len(dataset.problems):,} keys ...")
    split, settings = Split(seed=request.seed), TrainingSettings(seed=request.seed)
    trained = training.train(_trusted(dataset), gpu, split, settings)
    copies = (kernel.store.selector_in(x, gpu) if x.is_dir() else x for x in request.copies)
    for path in kernel.store.selector_path(gpu), *copies:
        user_selectors.write(trained.file, path)
    result = TrainResult(Selector(trained.file), Evaluation(trained.report), None, path)
    with kept_on_error(result):
        return replace(result, run_id=tracker.log(trained, path))


def _collected(
    kernel: StoringAutotuner, request: LearningRequest, progress: Progress
) -> tuple[Gpu, Dataset]:
    functions = request.call, request.reference
    template = SampleCall(pickled(functions), kernel.digest, request.tolerance, {})
    instances = list(configs_by_instance(kernel.all_configs))
    with closing(UserKernelCollector(template, instances, request.timeout)) as collector:
        if kernel.has_own_clock:
            collector.setup = collector.setup._replace(method="do_bench")
        # A later run adds to this dataset, unless it would check or time in another way.
        conditions = [*map(_source, functions), repr(request.tolerance), repr(collector.setup)]
        gpu = collector.setup.gpu
        path = kernel.store.timings_folder(gpu) / f"learnt-{digest_of(conditions)}.parquet"
        progress.say(f"Timing {kernel.name} on {gpu.name}, into {path} ...")
        collector.collect(request.samples, path, request.seconds, progress.advance)
    if (dataset := stored_at(path)) is None:
        raise InputError("the time ran out before one key was measured: raise `minutes`")
    return gpu, dataset


def _source(function: Any) -> str:
    """Only its type where there is no source, as for a partial or None."""
    with suppress(OSError, TypeError):
        return inspect.getsource(function)
    return type(function).__name__


def _trusted(dataset: Dataset) -> Dataset:
    """A config that once crashed or hung keeps only its failures, so it is legal nowhere.

    One that merely never fitted is left out, and stays open to keys of other dtypes.
    """
    rows = dataset.rows
    names, outcomes = rows["instance"], rows["outcome"]
    for row in rows[outcomes.isin(UNSAFE) & (outcomes != Outcome.WRONG)].itertuples():
        key = dataset.problems[row.problem]
        warnings.warn(f"{row.instance} is left out, as at {key}: {row.detail}", stacklevel=2)
    is_ok = outcomes == Outcome.OK
    is_unsafe = names.isin(names[outcomes.isin(UNSAFE)])
    keep = (is_unsafe & ~is_ok) | (~is_unsafe & names.isin(names[is_ok]))
    return dataset.where(keep.to_numpy())
