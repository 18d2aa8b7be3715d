"""What to collect next, and which instances never win.

    python benchmarks/weak_spots.py [DATASET...] --out next.csv [--count N] [--exclude FILE]...
    gemmpick collect --workload next.csv --out more.parquet

The shapes that `gemmpick train` holds out by default are neither read nor proposed.
"""

import argparse
import os
import sys
from itertools import compress, cycle, islice
from pathlib import Path

os.environ.setdefault("OMP_WAIT_POLICY", "passive")

import numpy as np
from sklearn.neighbors import NearestNeighbors

from gemmpick.collect.collector import is_giant
from gemmpick.dataset import BUNDLED, load
from gemmpick.experiments.baselines import places
from gemmpick.experiments.guidance import disagreement
from gemmpick.experiments.scoring import Scores
from gemmpick.experiments.typical import sampled_like
from gemmpick.files import check_destination, replacing
from gemmpick.models.regressor import Regressor
from gemmpick.models.settings import Settings
from gemmpick.models.split import FEWEST_SHAPES, Split
from gemmpick.models.timings import Timings
from gemmpick.problem import FULL_ALIGNMENT, ITEM_BYTES, InputError
from gemmpick.workloads import read_workload
from gemmpick.workloads.spreadsheet import write_csv

FOLDS = 3
NEIGHBOURS = 5
CONSIDERED = 8  # problems looked at for each one chosen
MOST_CHOSEN = 20_000
LONGEST_SIDE = 2**23  # an unfolded convolution has a row for each pixel
NOISE = 1.02  # nine in ten repeated timings are closer than this
COLUMNS = """
    m n k batch layout dtype bias lda ldb ldc scale out_dtype fast_accum tf32 preshuffled source
"""


def training_part(dataset):
    whole = Timings.of(dataset).usable()
    return whole.where(~Split().held_out(whole.problems))


def candidates(training, count, seed, excluded):
    """New training shapes of the timed layouts and dtypes, with longer sides than `collect`'s."""
    found = sampled_like(training.problems, count, seed, LONGEST_SIDE)
    found = compress(found, ~Split().held_out(found))
    new = {p[:3]: p for p in found if p[:3] not in excluded and not is_giant(p)}
    return list(new.values())


def cross_validated(training, gpu, pool, seed):
    """The loss on each timed problem by a model that never saw it, and their opinions of `pool`."""
    shapes_timed = sorted({problem[:3] for problem in training.problems})
    if len(shapes_timed) < FEWEST_SHAPES:
        raise InputError(f"the dataset needs at least {FEWEST_SHAPES} distinct training shapes")
    lots = np.random.default_rng(seed).permutation(len(shapes_timed)) % FOLDS
    fold_of = dict(zip(shapes_timed, lots, strict=True))
    folds = np.array([fold_of[problem[:3]] for problem in training.problems])
    columns = range(len(training.instances))
    predicted, opinions = np.empty(training.time_us.shape), []
    for fold in range(FOLDS):
        model = Regressor.fit(training.where(folds != fold), gpu, Settings(seed=seed + fold))
        predicted[folds == fold] = model.log_times(training.where(folds == fold).problems, columns)
        opinions.append(model.log_times(pool, columns))
    # Whatever was timed is ranked, so that every problem is scored.
    loss = 1 - Scores.of(training, np.minimum(predicted, 1e9)).efficiency
    return loss, np.array(opinions) - np.min(opinions, axis=2, keepdims=True)


def weak_spots(training, gpu, pool, count, seed):
    """Up to `count` of `pool`, each with its reason. The three reasons take turns."""
    loss, opinions = cross_validated(training, gpu, pool, seed)
    where = places(pool)
    neighbours = NearestNeighbors(n_neighbors=NEIGHBOURS).fit(places(training.problems))
    distances, nearest = neighbours.kneighbors(where)
    wrong, unsure, gap = loss[nearest].mean(axis=1), disagreement(opinions), distances[:, 0]
    chosen, taken = {}, np.zeros(len(pool), bool)
    for reason in islice(cycle(("wrong", "unsure", "far")), min(count, len(pool))):
        # Within a doubling of a timed or chosen problem, another one teaches less.
        novelty = np.minimum(gap, 1)
        worth = {"wrong": wrong * novelty, "unsure": unsure * novelty, "far": gap}[reason]
        at = np.where(taken, -1, worth).argmax()
        chosen[pool[at]], taken[at] = reason, True
        gap = np.minimum(gap, np.linalg.norm(where - where[at], axis=1))
    return chosen


def workload_row(problem, reason):
    leading = ["", "", ""]
    if problem.alignment:  # the sampler pads rows to 16 bytes, or not at all
        dtypes = problem.dtype, problem.dtype, problem.out_dtype
        steps = (FULL_ALIGNMENT // ITEM_BYTES[dtype] for dtype in dtypes)
        leading = [row + -row % step for row, step in zip(problem.row_lengths, steps, strict=True)]
    scale, _, *flags = problem.variant
    return [*problem[:7], *leading, scale, problem.out_dtype, *flags, reason]


def print_idle(training):
    """The instances that win no training problem, the least useful first."""
    efficiency = training.efficiency
    wins = np.bincount(efficiency.argmax(axis=1), minlength=len(training.instances))
    close, best = (efficiency >= 1 / NOISE).sum(axis=0), efficiency.max(axis=0)
    timed = training.timed.sum(axis=0)
    idle = sorted(np.flatnonzero(wins == 0), key=lambda at: (close[at], best[at]))
    print(
        f"{len(idle)} of {len(wins)} instances win none of {len(efficiency):,} training problems, "
        f"and {np.sum(close == 0)} are never within {NOISE - 1:.0%} of the winner."
    )
    print(f"{'instance':48} timed  close  best efficiency")
    for at in idle:
        print(f"{training.instances[at].name:48} {timed[at]:5} {close[at]:6} {best[at]:16.3f}")


def propose(options):
    if not 1 <= options.count <= MOST_CHOSEN:
        raise InputError(f"--count must be from 1 to {MOST_CHOSEN:,}, not {options.count}")
    if options.seed < 0:
        raise InputError(f"--seed must be 0 or more, not {options.seed}")
    check_destination("--out", options.out, [*options.datasets, *options.exclude])
    dataset = load(options.datasets)
    if dataset.gpu is None:
        raise InputError("only a dataset that gemmpick collected can be added to")
    named = read_workload(options.exclude).counts if options.exclude else ()
    excluded = {problem[:3] for problem in (*dataset.problems, *named)}
    training = training_part(dataset)
    print_idle(training)
    pool = candidates(training, CONSIDERED * max(options.count, 50), options.seed, excluded)
    chosen = weak_spots(training, dataset.gpu, pool, options.count, options.seed)
    with replacing(options.out) as draft, draft.open("w", newline="") as stream:
        write_csv(stream, COLUMNS.split(), (workload_row(*each) for each in chosen.items()))
    print(f"Wrote {len(chosen):,} problems to {options.out}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="*", type=Path, default=[BUNDLED])
    parser.add_argument("--out", type=Path, required=True, help="the workload to write")
    parser.add_argument("--count", type=int, default=600)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--exclude", type=Path, action="append", default=[], help="propose no (m, n, k) of this"
    )
    try:
        propose(parser.parse_args())
    except (InputError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
