"""Whole jobs in which no size repeats: `python -m benchmarks jobs`."""
