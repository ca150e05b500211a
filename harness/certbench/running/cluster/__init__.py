"""Runs jobs on the workers of a Dask scheduler."""
