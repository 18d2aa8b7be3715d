"""What the collector's benchmarks share: a dataset to replay."""

import argparse
import random
from pathlib import Path

import numpy as np

from gemmpick.collect.collector import contenders
from gemmpick.dataset import BUNDLED, Dataset, Setup, load
from gemmpick.kernels import operation_of


def widely_timed(dataset: Dataset) -> Dataset:
    """The small families' rows, on the problems where most of them were timed.

    Guided collection times only a few, and a replay has no rows for a new sample of a large family.
    """
    is_sampled = operation_of(dataset.problems[0]).space.is_sampled
    small = [name for name, each in dataset.instances.items() if not is_sampled(each)]
    dataset = dataset.where(dataset.rows["instance"].isin(small).to_numpy())
    legal = np.array([len(contenders(x, dataset.instances.values())) for x in dataset.problems])
    rows = dataset.rows["problem"].to_numpy()
    return dataset.where((np.bincount(rows) >= 0.75 * legal)[rows])


def dataset_to_replay(description: str, problems: int) -> Dataset:
    """Problems drawn from the dataset on the command line, as if the present code had made it."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("dataset", nargs="?", type=Path, default=BUNDLED)
    whole = widely_timed(load([parser.parse_args().dataset]))
    drawn = random.Random(0).sample(list(whole.sweeps()), min(problems, len(whole.problems)))
    undated = (
        each._replace(measurements=tuple(row._replace(digest="") for row in each.measurements))
        for each in drawn
    )
    setup = Setup(whole.gpu, whole.versions, whole.method)
    return Dataset.from_sweeps(setup, whole.instances.values(), undated)
