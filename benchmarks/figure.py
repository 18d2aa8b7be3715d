"""Draw the README's figure from the published results of benchmarks/programs.py.

python benchmarks/figure.py
"""

import json
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

HERE = Path(__file__).parent
OUT = HERE.parent / "docs" / "speedup.png"
SYNTHETIC = "Six BERT MLPs"  # it is no real model, and would count three times
BLUE, ORANGE, GREY = "#0072b2", "#d55e00", "#dfe2e6"


def main() -> None:
    published = json.loads((HERE / "results" / "programs.json").read_text())
    rows = [row for row in published["results"] if "program" in row]
    rows = [row for row in rows if not row["program"].startswith(SYNTHETIC)]
    rows.sort(key=lambda row: row["enable"]["speedup"])
    gains = [row["enable"]["speedup"] - 1 for row in rows]
    controls = [row["control"]["speedup"] for row in rows]
    names = [row["program"].replace("on _scaled_mm", "fp8") for row in rows]

    figure = Figure((9.6, 5.2), dpi=130, layout="constrained")
    axes = figure.subplots()
    axes.barh(names, gains, 0.7, left=1, color=[BLUE if gain > 0 else ORANGE for gain in gains])
    axes.scatter(controls, names, 12, "black", zorder=3, label="noise: torch against itself")
    axes.axvline(1, color="black", linewidth=0.7)
    axes.set_title(f"Whole programs with gemmpick.enable(), on an {published['device']}", size=11)
    axes.set(xlabel="speed-up over torch, by wall-clock time", ylim=(-0.7, len(rows) - 0.3))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:.2f}\N{MULTIPLICATION SIGN}"))
    axes.tick_params(axis="y", length=0, labelsize=9)
    axes.grid(axis="x", color=GREY, linewidth=0.6)
    axes.margins(x=0.1)
    axes.set_axisbelow(True)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(OUT, metadata={"Software": None})


if __name__ == "__main__":
    main()
