"""Whole runs, from Python. Each function takes its command's options as keywords.

Importing this needs no extra. A function loads what it needs when it is called.
"""

from gemmpick.estimate.result import Estimate
from gemmpick.experiments.api.bench import bench
from gemmpick.experiments.api.collect import collect
from gemmpick.experiments.api.compare import compare
from gemmpick.experiments.api.estimate import estimate
from gemmpick.experiments.api.evaluate import evaluate
from gemmpick.experiments.api.progress import Progress
from gemmpick.experiments.api.registry import fetch, register, rollback
from gemmpick.experiments.api.results import (
    BenchResult,
    CollectResult,
    Comparison,
    Evaluation,
    ModelVersion,
    Registration,
    Summary,
    TrainResult,
    TuneResult,
)
from gemmpick.experiments.api.train import train
from gemmpick.experiments.api.tune import tune

__all__ = [
    "BenchResult",
    "CollectResult",
    "Comparison",
    "Estimate",
    "Evaluation",
    "ModelVersion",
    "Progress",
    "Registration",
    "Summary",
    "TrainResult",
    "TuneResult",
    "bench",
    "collect",
    "compare",
    "estimate",
    "evaluate",
    "fetch",
    "register",
    "rollback",
    "train",
    "tune",
]
