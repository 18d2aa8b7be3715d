"""Reaching the layers of users' models: torch's own, and a folder for each engine's."""
