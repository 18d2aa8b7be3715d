"""The trainer's hyperparameters. The defaults were chosen on validation shapes."""

from typing import NamedTuple


class Settings(NamedTuple):
    seed: int = 0
    # XGBoost
    rounds: int = 400
    depth: int = 7
    learning_rate: float = 0.1
    centring: float = 0.95  # how much of an error common to a problem's instances is forgiven
    near_best: float = 0.15  # the regret at which a row's weight is halved
    # Portfolio and distillation
    portfolio: int = 64
    synthetic_problems: int = 80_000
    leaves: int = 4096
    regret_scale: float = 0.2  # the tree spends its splits on regrets up to about this
    vendor_margin: float = 0.005  # the predicted gain that it takes to leave the vendor
