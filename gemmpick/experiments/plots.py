"""The figures of a training run."""

from matplotlib.figure import Figure

from gemmpick.experiments.report import charts, stored
from gemmpick.experiments.training import Trained


def figures(trained: Trained) -> dict[str, Figure]:
    findings = stored.of_training(trained)
    drawn = {
        "efficiency": charts.efficiency(findings),
        "predicted": findings.predictions and charts.predicted(findings.predictions),
        "features": findings.importance and charts.features(findings.importance),
    }
    return {name: figure for name, figure in drawn.items() if figure}
