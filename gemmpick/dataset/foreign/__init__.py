"""Timings that others measured: one reader for each format."""
