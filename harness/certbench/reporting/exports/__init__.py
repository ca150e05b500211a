"""Rows as files that other programs read."""
