"""The operations that some tests do not apply to."""

OF_GRADIENTS = "grouped_gradient", "experts_training"
OF_TRAINING = *OF_GRADIENTS, "low_rank_update"
