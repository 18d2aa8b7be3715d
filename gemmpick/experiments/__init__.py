"""Whole runs: training, evaluation and live benchmarks. Only the command line imports this."""
