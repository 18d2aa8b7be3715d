"""A workload's problems as an engine runs them. It needs neither torch nor the engine."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from gemmpick.kernels.vllm import in_vllm
from gemmpick.workloads import Workload, read_workload
from gemmpick.workloads.model_config import TRANSFORMERS, VLLM


def problem_in(engine: str, problem: Any) -> Any:
    return in_vllm(problem) if engine == VLLM else problem


def workload_in(engine: str, paths: Sequence[Path], **options: Any) -> Workload:
    """The options are those of `read_workload`. Only a model's problems depend on the engine."""
    found = read_workload(paths, engine=engine, **options)
    entries = [
        replace(each, problem=problem_in(engine, each.problem)) if each.forms else each
        for each in found.entries
    ]
    return Workload(entries, found.notes)


def engine_of(operation: str | None) -> str:
    """The engine that an operation implies, where none is named."""
    return VLLM if operation and operation.startswith(f"{VLLM}_") else TRANSFORMERS
