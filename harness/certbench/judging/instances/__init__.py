"""Tells which rows of different runs and imports are about the same instance."""
