"""The model that predicts the speed of a config of a kernel that was never compiled or timed."""
