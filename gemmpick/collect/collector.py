"""Measuring what a dataset still lacks."""

import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path

from gemmpick.collect.choosing import SAMPLE, TUNED, Chooser
from gemmpick.collect.source import Job, TimingSource
from gemmpick.core.errors import InputError
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import VENDOR, Instance
from gemmpick.core.operation import AnyProblem
from gemmpick.core.problem import Problem
from gemmpick.dataset import Recorder, Sweep
from gemmpick.kernels import operation_of


def collect(
    source: TimingSource,
    counts: Mapping[Problem, int],
    space: Sequence[Instance],
    out: Path,
    deadline: float,
    on_start: Callable[[Sequence[Job]], None] = lambda jobs: None,
    on_sweep: Callable[[Sweep], None] = lambda sweep: None,
    held_out: Collection[Problem] = (),
) -> None:
    """Each sweep is saved as it arrives, and what `out` has already is not measured again.

    On a problem that is `held_out` of training, enough is timed to score a pick.
    """
    problems = measurable(counts, source.setup.gpu)
    operation = operation_of(problems[0])
    chooser = Chooser(space, source.setup.gpu, operation.name)
    with Recorder(out, source.setup, space, operation.space.digests()) as recorder:
        jobs = []
        for problem in problems:
            if missing := _missing(
                chooser, problem, recorder.measured(problem), problem in held_out
            ):
                jobs.append(Job(problem, tuple(missing), (VENDOR.name,)))
        on_start(jobs)
        for sweep in source.measure(jobs, deadline):
            recorder.add(sweep._replace(count=counts[sweep.problem]))
            on_sweep(sweep)


def _missing(
    chooser: Chooser, problem: Problem, done: set[str], is_held_out: bool
) -> list[Instance]:
    """A large family goes by its count of rows, since another selector would choose others."""
    missing = [each for each in chooser.small(problem) if each.name not in done]
    if (lacking := (TUNED if is_held_out else SAMPLE) - chooser.count_of_large(done)) > 0:
        chosen = chooser.likeliest(problem, TUNED) if is_held_out else chooser.sample(problem)
        missing += [each for each in chosen if each.name not in done][:lacking]
    return missing


def contenders(problem: AnyProblem, instances: Iterable[Instance]) -> list[Instance]:
    return operation_of(problem).space.contenders(problem, instances)


def measurable(problems: Iterable[Problem], gpu: Gpu) -> list[Problem]:
    """Warns once for each reason to leave problems out. Leaving out all of them is an error."""
    kept = []
    left_out: dict[str, list[Problem]] = {}
    for problem in problems:
        if reason := _obstacle(problem, gpu):
            left_out.setdefault(reason, []).append(problem)
        else:
            kept.append(problem)
    messages = [
        f"{first}{f' and {len(more)} more' if more else ''} cannot be measured: {reason}"
        for reason, (first, *more) in left_out.items()
    ]
    if not kept:
        raise InputError("; ".join(messages) or "there are no problems to measure")
    for message in messages:
        warnings.warn(message, stacklevel=2)
    return kept


def _obstacle(problem: Problem, gpu: Gpu) -> str | None:
    operation = operation_of(problem)
    if refusal := operation.refusal(problem):
        return refusal
    if operation.space.memory_needed(problem) > 0.9 * gpu.memory_bytes:
        size = f"{gpu.memory_bytes / 2**30:.0f} GiB"
        return f"with its reference, it is too large for the {size} of the {gpu.name}"
    return None
