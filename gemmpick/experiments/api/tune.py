from __future__ import annotations

import time
from typing import Any

from gemmpick import extras
from gemmpick.core.errors import InputError
from gemmpick.experiments.api.inputs import (
    Names,
    WorkloadLike,
    counts_of,
    dtypes_of,
    layouts_of,
    shapes_of,
    within,
)
from gemmpick.experiments.api.progress import QUIET, Progress
from gemmpick.experiments.api.results import TuneResult
from gemmpick.kernels import DENSE, operation_named

MOST_MINUTES = 24 * 60
_AUDIT_SEED, _POOL_SEED = 7001, 7002
_AUDIT_PER_MINUTE, _MOST_AUDITED = 80, 1000
_UNGUIDED_AUDIT_PER_MINUTE = 30  # with no model to start from, training needs more of the time
_POOL_PER_MINUTE, _LARGEST_POOL = 3000, 200_000


def tune(
    workload: WorkloadLike | None = None,
    *,
    operation: str = DENSE,
    engine: str | None = None,
    tensor_parallel: int = 1,
    minutes: float = 5,
    layout: Names | None = None,
    dtype: Names | None = None,
    exclude: WorkloadLike | None = None,
    ray: str | None = None,
    tracking_uri: str | None = None,
    progress: Progress = QUIET,
) -> TuneResult:
    """Collect, train, check and install a selector for this GPU. A later call goes on from here.

    A workload's problems are timed first, and the winner of each is kept.
    """
    began = time.monotonic()
    within("--minutes", minutes, 1, MOST_MINUTES)
    extras.require("gpu", "train", *(["cluster"] if ray else []))
    tuned, layouts, dtypes = operation_named(operation), layouts_of(layout), dtypes_of(dtype)
    from gemmpick.collect import opening
    from gemmpick.collect.collector import measurable
    from gemmpick.dataset import bundled_for
    from gemmpick.experiments.tracking import promotion
    from gemmpick.experiments.tracking.registry import Registry, open_store
    from gemmpick.selector import Selector
    from gemmpick.tune import candidate, shortlists, tuning, user_selectors
    from gemmpick.tune.budget import Budget
    from gemmpick.tune.sweep_store import InstanceSpace

    defaults = next(iter(layouts), "rc"), next(iter(dtypes), tuned.dtypes[0])
    counts = counts_of(workload, *defaults, progress, operation, engine, tensor_parallel)
    excluded = shapes_of(exclude, operation)
    with opening.open_source(ray, 60) as source:
        gpu = source.setup.gpu
        progress.say(f"Tuning for the {gpu.name}, with {gpu.sms} SMs.")
        registry = Registry(open_store(tracking_uri), gpu, operation=operation)
        registry.champion()  # a store with no registry is refused before the card's time is spent
        counts = {each: counts[each] for each in measurable(counts, gpu)} if counts else {}
        layouts = layouts or sorted({each.as_dict().get("layout") for each in counts} - {None})
        dtypes = dtypes or sorted({tuned.work(each).dtype for each in counts}) or [tuned.dtypes[0]]

        def sampled(count: float, seed: int) -> list[Any]:
            return measurable(tuned.sample(int(count), seed, dtypes, layouts, excluded), gpu)

        kernels = tuned.space
        legal = [x for x in kernels.instances() if x.legality.fits(gpu) and kernels.is_available(x)]
        space = InstanceSpace(legal, kernels.digests(), operation)
        budget = Budget(began, 60 * minutes)
        timed = shortlists.measure(source, counts, space, budget, progress.say) if counts else None
        measured = None
        if timed is None or budget.leaves_time_to_learn():
            known = bundled_for(operation)
            audited = (_AUDIT_PER_MINUTE if known else _UNGUIDED_AUDIT_PER_MINUTE) * minutes
            request = tuning.TuneRequest(
                counts,
                sampled(min(audited, _MOST_AUDITED), _AUDIT_SEED),
                sampled(min(_POOL_PER_MINUTE * minutes, _LARGEST_POOL), _POOL_SEED),
                space,
                known,
                budget.rest(),
            )
            measured = tuning.measure(source, request, progress.say)
    trained = None
    if measured:
        progress.say("Training ...")
        try:
            trained = candidate.candidate(measured, request, promotion.starting_point(registry))
        except InputError as error:
            if timed is None:
                raise
            progress.note(f"only the workload's winners are kept, since {error}")
    folder = tuning.timings_folder(source.setup, space)
    wrong = tuning.wrong_instances(folder)
    if trained:
        report, found = promotion.promote(trained, registry, wrong), trained.workload
        if space.large_names():
            report["audit_likeliest"] = request.audit_likeliest
    else:
        assert timed is not None
        report, found = promotion.promote_winners(timed, registry, wrong), timed
    report |= {
        "workload_unmeasured": len(counts.keys() - set(found.problems)),
        "timings": str(folder),
        "seconds": time.monotonic() - began,
    }
    return TuneResult(report, Selector(user_selectors.serving(gpu, operation)))
