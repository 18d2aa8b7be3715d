"""The trainer's hyperparameters. The defaults were chosen on validation shapes."""

from typing import NamedTuple


class TrainingSettings(NamedTuple):
    seed: int = 0
    # XGBoost
    rounds: int = 250
    depth: int = 6
    learning_rate: float = 0.15
    centring: float = 0.8  # the share of a problem's mean error that the loss ignores
    near_best: float = 0.15  # the regret at which a row's weight is halved
    # The network
    network_steps: int = 60_000  # at most: a small dataset gets fewer. 0 leaves XGBoost on its own
    network_centring: float = 0.7
    noise: float = 0.03  # added to a problem's inputs, in standard deviations
    # The pick
    vendor_margin: float = 0.01  # the least predicted gain for which the vendor is not picked
    doubt: float = 0.5  # times the trees' and the network's disagreement, adds to that margin
    most_doubt: float = 0.04  # the most that is added
    far_margin: float = 0.05  # adds to it, for each doubling from the sizes that were trained on
    # The compact selector: a portfolio of instances, and one tree distilled from the model
    compact: bool = False
    portfolio: int = 128
    synthetic_problems: int = 300_000
    examples_per_problem: int = 100  # at most, for each timed one; twice that if all are synthetic
    leaves: int = 4096
    lookahead: float = 5.0  # the weight of a split that separates instances but changes no pick


THOROUGH = TrainingSettings(
    network_steps=180_000, synthetic_problems=1_300_000, examples_per_problem=400, leaves=8192
)
