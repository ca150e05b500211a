"""Decides which claims to believe."""
