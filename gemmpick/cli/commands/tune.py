import os
import time
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from gemmpick.cli.output import print_json, print_table, remarks, results
from gemmpick.cli.registry_options import TrackingUri
from gemmpick.experiments import extras
from gemmpick.experiments.report.wording import preshuffled_remarks
from gemmpick.problem import LAYOUTS, InputError, Problem, dtype_name

_LEAST_MINUTES, _MOST_MINUTES = 1, 24 * 60
_AUDIT_SEED, _POOL_SEED = 7001, 7002
_AUDIT_PER_MINUTE, _MOST_AUDITED = 40, 1000
_POOL_PER_MINUTE, _LARGEST_POOL = 3000, 200_000
_NAMES = {"current": "the current selector", "champion": "the champion", "torch": "always torch"}


def command(
    workload: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="Favour this file's problems, and keep the winner of each."),
    ] = None,
    minutes: Annotated[float, Option(help="For all of it, compiling and training too.")] = 5,
    layout: Annotated[
        list[str] | None, Option(help="Layouts to tune. Default: the workload's, or all.")
    ] = None,
    dtype: Annotated[
        list[str] | None, Option(help="Dtypes to tune. Default: the workload's, or bfloat16.")
    ] = None,
    exclude: Annotated[
        list[Path] | None, Option(metavar="FILE", help="Sample no (m, n, k) of this workload.")
    ] = None,
    ray: Annotated[
        str | None, Option(metavar="ADDRESS", help="Use the GPUs of this Ray cluster.")
    ] = None,
    tracking_uri: TrackingUri = None,
    json: Annotated[bool, Option("--json", help="Print the figures as JSON.")] = False,
) -> None:
    """Collect, train, check and install a selector for this GPU. Run again, it goes on.

    Example: gemmpick tune --workload shapes.csv --minutes 5
    """
    began = time.monotonic()
    if not _LEAST_MINUTES <= minutes <= _MOST_MINUTES:
        raise InputError(
            f"--minutes must be from {_LEAST_MINUTES} to {_MOST_MINUTES}, not {minutes:g}"
        )
    layouts = [Problem.checked(1, 1, 1, layout=each).layout for each in layout or ()]
    dtypes = [dtype_name(each) for each in dtype or ()]
    extras.require("gpu", "train", *(["cluster"] if ray else []))
    # XGBoost trains while every core compiles, and there many threads only wait for one another.
    os.environ.setdefault("OMP_NUM_THREADS", str(min(4, len(os.sched_getaffinity(0)))))
    from gemmpick import kernels
    from gemmpick.cli.workload_files import load_workload, shapes_in
    from gemmpick.collect import meters, shapes
    from gemmpick.collect.collector import measurable
    from gemmpick.dataset import BUNDLED, load
    from gemmpick.experiments import candidate, promotion, tuning
    from gemmpick.experiments.budget import Budget
    from gemmpick.experiments.ledger import Space
    from gemmpick.experiments.registry import Registry, open_store

    defaults = next(iter(layouts), "rc"), next(iter(dtypes), "bfloat16")
    counts = load_workload(workload, *defaults).counts if workload else {}
    excluded = shapes_in(exclude)
    with meters.open_meter(ray, 60) as meter:
        gpu = meter.setup.gpu
        remarks.print(f"Tuning for the {gpu.name}, with {gpu.sms} SMs.")
        registry = Registry(open_store(tracking_uri), gpu)
        registry.champion()  # a store with no registry is refused before the card's time is spent
        counts = {each: counts[each] for each in measurable(counts, gpu)} if counts else {}
        layouts = layouts or sorted({each.layout for each in counts}) or list(LAYOUTS)
        dtypes = dtypes or sorted({each.dtype for each in counts}) or ["bfloat16"]

        def sampled(count: float, seed: int) -> list[Problem]:
            return measurable(shapes.sample(int(count), seed, dtypes, layouts, excluded), gpu)

        space = [i for i in kernels.space() if i.legality.fits(gpu) and kernels.is_available(i)]
        request = tuning.Request(
            counts,
            sampled(min(_AUDIT_PER_MINUTE * minutes, _MOST_AUDITED), _AUDIT_SEED),
            sampled(min(_POOL_PER_MINUTE * minutes, _LARGEST_POOL), _POOL_SEED),
            Space(space, kernels.family_digests()),
            load([BUNDLED]),
            Budget(began, 60 * minutes),
            excluded,
        )
        measured = tuning.measure(meter, request, remarks.print)
    remarks.print("Training ...")
    trained = candidate.candidate(measured, request)
    report = promotion.promote(trained, registry) | {
        "workload_unmeasured": len(counts.keys() - trained.winners.keys()),
        "timings": str(tuning.timings_folder(measured.setup, request.space)),
        "seconds": time.monotonic() - began,
    }
    (print_json if json else _print_words)(report)


def _print_words(report: dict[str, Any]) -> None:
    first = report.get("refused_tree", report)
    _print_figures(f"On {first['problems']:,} audit problems, which were not trained on", first)
    if workload := report.get("workload"):
        _print_figures(
            f"On {workload['problems']:,} workload problems, whose measured winners are kept: "
            f"against the best of those timed (a median of {workload['instances_timed']:g})",
            workload,
        )
    results.print()
    if left := report["workload_unmeasured"]:
        results.print(f"{left:,} workload problems have no winner yet. The same command goes on.")
    if first["lost_to"]:
        rivals = " and than ".join(_NAMES[name] for name in first["lost_to"])
        results.print(
            f"Version {first['version']} of {first['model']} is worse than {rivals}, so it is not "
            "installed. The same command adds to the timings, and tries again."
        )
    if report["promoted"]:
        what = "" if first is report else ", the current selector with the workload's winners,"
        results.print(
            f"Version {report['version']} of {report['model']}{what} is the champion, and is "
            f"installed as {report['selector']}. `gemmpick rollback` undoes that."
        )
    results.print(f"Took {report['seconds']:.0f} s. The timings are in {report['timings']}.")


def _print_figures(title: str, found: dict[str, Any]) -> None:
    named = {"the new selector": found} | {_NAMES[n]: its for n, its in found["rivals"].items()}
    rows = (
        [
            name,
            *(f"{summary['efficiency'][figure]:.4f}" for figure in ("mean", "p10", "min")),
            f"{summary['speedup']['geomean']:.3f}x",
        ]
        for name, summary in named.items()
    )
    print_table(title, ("", "mean efficiency", "p10", "min", "speed-up"), rows)
    for remark in preshuffled_remarks(found):
        results.print(remark)
