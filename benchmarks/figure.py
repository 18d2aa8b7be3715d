"""Draw the README's figure from the results of `gemmpick bench` in benchmarks/results.

python benchmarks/figure.py
"""

from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, StrMethodFormatter
from suites import results, workload_row

from gemmpick.core.problem import Problem
from gemmpick.kernels.dense.groups import shape_class

HERE = Path(__file__).parent
OUT = HERE.parent / "docs" / "speedup.png"
BLUE, ORANGE, GREEN, GREY = "#0072b2", "#d55e00", "#009e73", "#555b63"
TIMES = "\N{MULTIPLICATION SIGN}"


def draw_layers(axes: Axes) -> None:
    for suite, label, colour in ("llm_fp8", "fp8", ORANGE), ("llm", "bfloat16", BLUE):
        by_rows = defaultdict(list)
        for result in results(suite):
            by_rows[workload_row(result)["m"]].append(result["speedup"])
        rows = sorted(by_rows)
        for m in rows:
            axes.scatter([m] * len(by_rows[m]), by_rows[m], 12, colour, alpha=0.45, linewidths=0)
        means = [geometric_mean(by_rows[m]) for m in rows]
        axes.plot(rows, means, color=colour, linewidth=2, label=label)
    axes.set_xscale("log")
    axes.set_xticks(rows)
    axes.set(title="Language-model layers", xlabel="M (tokens)")
    axes.legend(title="geometric mean", frameon=False, loc="upper right")


def draw_models(axes: Axes) -> None:
    points = defaultdict(list)
    for result in results("models"):
        row = workload_row(result)
        problem = Problem(**{name: row[name] for name in ("m", "n", "k", "layout", "dtype")})
        points[shape_class(problem) == "unaligned"].append((result["torch_us"], result["speedup"]))
    for unaligned, label, colour in (True, "unaligned rows", GREEN), (False, "aligned", GREY):
        times, speedups = zip(*points[unaligned], strict=True)
        axes.scatter(times, speedups, 12, colour, alpha=0.55, linewidths=0, label=label)
    axes.legend(frameon=False, loc="upper left", markerscale=1.6)
    axes.set_xscale("log")
    axes.set(title="Products from training real models", xlabel="torch's time, µs")


def main() -> None:
    figure = Figure((9.6, 3.3), dpi=130, layout="constrained")
    left, right = figure.subplots(1, 2)
    draw_layers(left)
    draw_models(right)
    left.set_ylabel("speed-up over torch on an H100")
    for axes, ticks in (left, (1, 1.25, 1.5, 2)), (right, (0.5, 1, 2, 4)):
        axes.set_yscale("log")
        axes.set_yticks(ticks, [f"{tick}{TIMES}" for tick in ticks])
        axes.axhline(1, color="black", linewidth=0.7, zorder=0)
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
        axes.xaxis.set_minor_locator(NullLocator())
        axes.yaxis.set_minor_locator(NullLocator())
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(OUT, metadata={"Software": None})


if __name__ == "__main__":
    main()
