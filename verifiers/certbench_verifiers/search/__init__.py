"""Attacks, and branch and bound."""
