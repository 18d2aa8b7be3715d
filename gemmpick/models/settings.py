"""The trainer's hyperparameters. The defaults were chosen on validation shapes."""

from typing import NamedTuple


class Settings(NamedTuple):
    seed: int = 0
    # XGBoost
    rounds: int = 300
    depth: int = 7
    learning_rate: float = 0.1
    centring: float = 0.95  # how much of an error common to a problem's instances is forgiven
    near_best: float = 0.15  # the regret at which a row's weight is halved
    cost_model: bool = True
    network_steps: int = 9000  # at most: a small dataset gets fewer. 0 leaves XGBoost on its own
    # Portfolio and distillation
    portfolio: int = 128
    synthetic_problems: int = 300_000
    lesson_per_problem: int = 100  # at most, for each timed one; twice that if all are synthetic
    leaves: int = 4096
    lookahead: float = 5.0  # the worth of a split that sets instances apart and changes no pick
    vendor_margin: float = 0.01  # the predicted gain that it takes to leave the vendor


THOROUGH = Settings(synthetic_problems=1_300_000, lesson_per_problem=400, leaves=8192)
