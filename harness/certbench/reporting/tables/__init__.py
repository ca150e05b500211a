"""Leaderboards and comparisons, as tables for people and for programs."""
