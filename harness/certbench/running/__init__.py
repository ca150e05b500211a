"""Runs jobs in fresh, limited processes."""
