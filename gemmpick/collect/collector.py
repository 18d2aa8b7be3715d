"""Measuring what a dataset still lacks."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from gemmpick.collect.meter import Job, Meter
from gemmpick.collect.shapes import GIANT
from gemmpick.collect.trial import memory_needed
from gemmpick.dataset import Recorder, Sweep
from gemmpick.kernels import family_digests, is_available
from gemmpick.kernels.operands import vendor_refusal
from gemmpick.problem import VENDOR, Gpu, InputError, Instance, Problem, quantities

_SHORTLIST_TILE = 128 * 128


def collect(
    meter: Meter,
    counts: Mapping[Problem, int],
    space: Sequence[Instance],
    out: Path,
    deadline: float,
    on_start: Callable[[Sequence[Job]], None] = lambda jobs: None,
    on_sweep: Callable[[Sweep], None] = lambda sweep: None,
) -> None:
    """Each sweep is saved as it arrives, and what `out` has already is not measured again."""
    problems = measurable(counts, meter.setup.gpu)
    with Recorder(out, meter.setup, space, family_digests()) as recorder:
        jobs = []
        for problem in problems:
            done = recorder.measured(problem)
            if missing := [each for each in contenders(problem, space) if each.name not in done]:
                jobs.append(Job(problem, tuple(missing), (VENDOR.name,)))
        on_start(jobs)
        for sweep in meter.measure(jobs, deadline):
            recorder.add(sweep._replace(count=counts[sweep.problem]))
            on_sweep(sweep)


def contenders(problem: Problem, space: Iterable[Instance]) -> list[Instance]:
    numbers = quantities(problem)
    legal = [
        each for each in space if each.legality.admits(problem, numbers) and is_available(each)
    ]
    if not is_giant(problem):
        return legal
    # Small tiles would take seconds here. A thin problem cannot fill a large one, though.
    least = min(_SHORTLIST_TILE, 128 * min(problem.m, problem.n))
    return [each for each in legal if _tile_area(each) >= least]


def is_giant(problem: Problem) -> bool:
    return problem.flops > 2 * GIANT


def _tile_area(instance: Instance) -> int:
    params = instance.params
    return params["block_m"] * params["block_n"] if "block_m" in params else _SHORTLIST_TILE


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
    if refusal := vendor_refusal(problem):
        return refusal
    if problem.flops == 0:
        return "an empty product runs no kernel"
    if memory_needed(problem) > 0.9 * gpu.memory_bytes:
        size = f"{gpu.memory_bytes / 2**30:.0f} GiB"
        return f"with its reference, it is too large for the {size} of the {gpu.name}"
    return None
