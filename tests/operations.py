"""The operations that some tests do not apply to."""

OF_TRAINING = "grouped_gradient", "experts_training"
