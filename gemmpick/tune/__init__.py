"""A selector for this card: what to time within a budget, and what to learn from it."""
