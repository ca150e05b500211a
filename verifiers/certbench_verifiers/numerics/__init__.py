"""Intervals, rounding, batch sizes and the budget of work."""
