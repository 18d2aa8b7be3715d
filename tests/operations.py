"""The operations that some tests do not apply to."""

from gemmpick.kernels import OPERATIONS

OF_TRAINING = "grouped_gradient", "experts_training"
# These have not been timed on a card. Take one out when its timings and selectors ship.
UNTIMED = OF_TRAINING
SHIPPED = [name for name in OPERATIONS if name not in UNTIMED]
