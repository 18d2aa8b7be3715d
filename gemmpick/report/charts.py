"""The figures. The names of users' kernels are not drawn: the page writes those, as text."""

from collections import Counter
from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter

from gemmpick.core.dtypes import ITEM_BYTES
from gemmpick.core.instance import VENDOR_FAMILY
from gemmpick.kernels import operation_of
from gemmpick.models.scoring import SLOWER, Scores
from gemmpick.report.findings import Distribution, Findings, Importance, Predictions, Result
from gemmpick.report.text import printable
from gemmpick.report.wording import METHODS

# Okabe and Ito's colours, which stay apart for colour-blind readers.
_BLUE, _RED, _GREY = "#0072b2", "#d55e00", "#8a8f98"
_COLOURS = (_BLUE, "#e69f00", "#009e73", "#cc79a7", _RED, "#56b4e9", "#000000", "#b8a900")
_PALE = "#d5d8dc"
_LINES: dict[str, dict[str, Any]] = {
    "selector": {"color": _BLUE, "linewidth": 2.6, "zorder": 3},
    # The best single instance is often the vendor, and would hide it.
    "vendor": {"color": "black", "linestyle": ":", "zorder": 4},
}
_FEATURES_SHOWN = 15
_MOST_POINTS = 40_000
_WIDE, _HALF = (9.6, 3.8), (4.8, 3.9)

Colours = dict[str | None, str]


def efficiency(findings: Findings) -> Figure:
    colours = cycle(_COLOURS[1:])
    styles = [
        {"label": METHODS[name]} | (_LINES.get(name) or {"color": next(colours)})
        for name in findings.methods
    ]
    return _distributions(list(findings.methods.values()), styles, findings.unit)


def efficiency_of_both(a: Scores, b: Scores) -> Figure:
    counts = a.timings.counts
    return _distributions(
        [Distribution(each.efficiency, counts) for each in (a, b)],
        [{"label": "A", "color": _GREY, "linewidth": 3.2}, {"label": "B", "color": _BLUE}],
        "calls" if counts.max() > 1 else "problems",
    )


def differences(a: Scores, b: Scores) -> Figure:
    figure, (axes,) = _figure(_WIDE)
    gain = b.efficiency - a.efficiency
    colours = np.select([gain > 0, gain < 0], [_BLUE, _RED], _GREY)
    axes.scatter(a.us(a.tuned), gain, s=20, c=colours.tolist(), alpha=0.8, linewidths=0)
    axes.axhline(0, color="black", linewidth=0.7)
    axes.set(xlabel="the tuned time, µs", ylabel="B's efficiency minus A's", xscale="log")
    _plain_ticks(axes)
    return figure


def _distributions(
    lines: Sequence[Distribution], styles: Sequence[dict[str, Any]], unit: str
) -> Figure:
    figure, (axes,) = _figure(_WIDE)
    for (values, weights), style in zip(lines, styles, strict=True):
        axes.ecdf(values, weights=weights, **style)
    axes.set(xlabel="efficiency", ylabel=f"share of {unit} at or below", yscale="log")
    least = min(weights.min() / weights.sum() for _, weights in lines)
    axes.set_ylim(np.clip(least / 1.5, 1e-4, 0.1), 1.1)
    axes.set_xlim(right=1.005)
    axes.yaxis.set_major_formatter(_percent)
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.legend(loc="upper left", frameon=False)
    return figure


def speedup(results: Sequence[Result]) -> Figure:
    figure, (axes,) = _figure(_WIDE)
    us, ratio = np.array([(r.vendor_us, r.speedup) for r in results if r.speedup]).T
    colours = np.select([ratio > SLOWER, ratio < 1 / SLOWER], [_BLUE, _RED], _GREY)
    axes.scatter(us, ratio, s=20, c=colours.tolist(), alpha=0.8, linewidths=0)
    axes.axhline(1, color="black", linewidth=0.7)
    axes.set(xlabel="the vendor's time, µs", ylabel="speed-up", xscale="log")
    _plain_ticks(axes)
    if max(ratio.max(), 1) > 4 * min(ratio.min(), 1):  # large gains would flatten the losses
        axes.set_yscale("log", base=2)
    axes.yaxis.set_major_formatter("{x:g}\N{MULTIPLICATION SIGN}")
    return figure


def family_colours(results: Sequence[Result]) -> Colours:
    """A colour for each of the commonest families. The rest share the one under None."""
    seen = Counter(run.family for each in results for run in (each.tuned, each.picked) if run)
    colours: Colours = {VENDOR_FAMILY: _GREY} if seen.pop(VENDOR_FAMILY, 0) else {}
    colours.update(zip((name for name, _ in seen.most_common()), _COLOURS, strict=False))
    if len(seen) > len(_COLOURS):
        colours[None] = _PALE
    return colours


def families(results: Sequence[Result], colours: Colours) -> Figure:
    panels = {
        "winner": [(each.problem, each.tuned) for each in results if each.tuned],
        "pick": [(each.problem, each.picked) for each in results],
    }
    panels = {title: runs for title, runs in panels.items() if runs}
    problems = [each.problem for each in results]
    across, up = operation_of(problems[0]).plotted_sizes(problems)
    figure, all_axes = _figure(_WIDE, len(panels))
    for axes, (title, runs) in zip(all_axes, panels.items(), strict=True):
        x, y = ([max(problem.as_dict()[name], 1) for problem, _ in runs] for name in (across, up))
        painted = [colours.get(run.family, _PALE) for _, run in runs]
        axes.scatter(x, y, s=34 if len(runs) < 500 else 12, c=painted, edgecolors="white", lw=0.4)
        axes.set(title=title, xlabel=across, ylabel=up, xscale="log", yscale="log")
        _plain_ticks(axes)
    return figure


def roofline(findings: Findings) -> Figure:
    figure, (axes,) = _figure(_WIDE)
    works = ((operation_of(each.problem).work(each.problem), each) for each in findings.results)
    results = [(work, each) for work, each in works if work.flops]
    for label, colour, size, timed in (
        ("vendor", _GREY, 30, [(work, r.vendor_us) for work, r in results if r.vendor_us]),
        ("pick", _BLUE, 12, [(work, r.picked.us) for work, r in results]),
    ):
        if timed:
            x, y = np.array([(p.flops / p.bytes_moved, p.flops / us / 1e6) for p, us in timed]).T
            axes.scatter(x, y, s=size, color=colour, alpha=0.7, linewidths=0, label=label)
    axes.set(xlabel="FLOPs per byte", ylabel="TFLOPS", xscale="log", yscale="log")
    if gpu := findings.gpu:
        x = np.geomspace(*axes.get_xlim(), 400)
        widths = sorted({ITEM_BYTES[work.dtype] for work, _ in results})
        for width, style in zip(widths, ("-", "--", ":", "-."), strict=False):
            roof = np.minimum(x * gpu.bandwidth_gbs / 1e3, gpu.tflops * 2 / width)
            axes.plot(x, roof, "k", linestyle=style, linewidth=1, label=f"roof, {8 * width}-bit")
    _plain_ticks(axes)
    axes.legend(loc="lower right", frameon=False)
    return figure


def predicted(predictions: Predictions) -> Figure:
    figure, (axes,) = _figure(_HALF)
    step = len(predictions.measured_us) // _MOST_POINTS + 1
    x, y = (values[::step] for values in predictions)
    axes.loglog(x, y, ".", color=_BLUE, markersize=3, markeredgewidth=0, alpha=0.35)
    ends = x.min(), x.max()
    axes.plot(ends, ends, color="black", linewidth=0.7)
    axes.set(xlabel="measured, µs", ylabel="predicted, µs")
    _plain_ticks(axes)
    return figure


def features(importance: Importance) -> Figure:
    figure, (axes,) = _figure(_HALF)
    scores = importance.by_feature
    names = sorted(scores, key=scores.__getitem__)[-_FEATURES_SHOWN:]
    shares = np.array([scores[name] for name in names]) / sum(scores.values())
    axes.barh(range(len(names)), shares, color=_BLUE)
    axes.set_yticks(range(len(names)), [printable(name)[:28] for name in names], parse_math=False)
    axes.set(xlabel=f"share of {importance.measure}")
    axes.xaxis.set_major_formatter(_percent)
    axes.grid(False, axis="y")
    return figure


def _figure(size: tuple[float, float], panels: int = 1) -> tuple[Figure, list[Axes]]:
    figure = Figure(size, dpi=170, layout="constrained")
    figure.subplots(1, panels)
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="#e6e8eb")
        axes.set_axisbelow(True)
    return figure, figure.axes


def _plain_ticks(axes: Axes) -> None:
    """Log axes get ordinary numerals, and more of them over a short range."""
    for axis in (axes.xaxis, axes.yaxis):
        if axis.get_scale() == "log":
            least, most = axis.get_view_interval()
            axis.set_major_locator(LogLocator(subs=(1,) if most > 100 * least else (1, 2, 5)))
            axis.set_major_formatter(lambda x, _: f"{x:g}" if x < 1000 else EngFormatter(sep="")(x))
            axis.set_minor_formatter(NullFormatter())


def _percent(share: float, _position: float) -> str:
    return f"{100 * share:g}%"
