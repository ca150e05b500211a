"""Runs one job in a fresh, limited process."""
