"""Runs and registered selectors in MLflow."""
