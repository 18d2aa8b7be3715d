"""Findings as one HTML file that needs no other."""

import base64
import io
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from matplotlib.figure import Figure

from gemmpick.core.operation import BuiltInOperation
from gemmpick.kernels import DENSE, operation_named, operation_of
from gemmpick.models.comparison import Compared
from gemmpick.models.scoring import SLOWER, efficiency_figures
from gemmpick.report import charts
from gemmpick.report.findings import Findings, Predictions, Result
from gemmpick.report.text import write_html
from gemmpick.report.wording import METHODS, comparison_outcome, comparison_scope

_WORST_BY_EACH = 25


class Totals(NamedTuple):
    """Over the problems on which the vendor was timed."""

    problems: int
    calls: int
    picked_us: float
    vendor_us: float


def write(findings: Findings, path: Path) -> None:
    results = findings.results
    operation = operation_of(results[0].problem) if results else operation_named(DENSE)
    is_gemm = isinstance(operation, BuiltInOperation)
    html = _template("page.html").render(
        title=findings.title,
        facts=findings.facts,
        found=findings,
        methods={METHODS[key]: each for key, each in findings.methods.items()},
        efficiency_figures=efficiency_figures,
        typical_error=_typical_error,
        totals=_totals(results),
        worst=_worst(results),
        slower=SLOWER,
        is_gemm=is_gemm,
        has_arithmetic=is_gemm and any(operation.work(each.problem).flops for each in results),
        class_of=operation.groupings.get("shape_class"),
    )
    write_html(html, path)


def write_comparison(compared: Compared, sources: Mapping[str, str], path: Path) -> None:
    """`sources` names the files."""
    report, scores = compared
    html = _template("comparison.html").render(
        title="Two selectors, on the same timings",
        facts=sources,
        report=report,
        scores=scores,
        remarks=comparison_scope(report),
        outcome=comparison_outcome(report),
    )
    write_html(html, path)


def _template(name: str) -> Template:
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"duration": _duration, "png": _data_uri}
    return environment.get_template(name, globals={"charts": charts})


def _totals(results: Sequence[Result]) -> Totals:
    compared = [(r.calls, r.picked.us, r.vendor_us) for r in results if r.vendor_us]
    return Totals(
        len(compared),
        sum(calls for calls, _, _ in compared),
        math.fsum(calls * us for calls, us, _ in compared),
        math.fsum(calls * us for calls, _, us in compared),
    )


def _worst(results: Sequence[Result]) -> list[Result]:
    """The worst by each measure, so that sorting on any of them shows its worst problems."""
    losses = [each for each in results if each.lost_us > 0]
    measures: tuple[Callable[[Result], float], ...] = (
        lambda each: each.efficiency or each.speedup or 1,
        lambda each: each.speedup or math.inf,
        lambda each: -each.lost_us,
    )
    listed = {each: None for key in measures for each in sorted(losses, key=key)[:_WORST_BY_EACH]}
    return sorted(listed, key=measures[0])


def _typical_error(predictions: Predictions) -> float:
    return float(np.median(np.abs(predictions.predicted_us / predictions.measured_us - 1)))


def _duration(us: float) -> str:
    scale, unit = (1e6, "s") if us >= 1e7 else (1e3, "ms") if us >= 1e3 else (1, "µs")
    return f"{us / scale:,.2f}\N{NO-BREAK SPACE}{unit}"


def _data_uri(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="png", metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(image.getvalue()).decode()
