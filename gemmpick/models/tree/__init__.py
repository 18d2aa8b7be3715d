"""The compact selector: one decision tree."""
