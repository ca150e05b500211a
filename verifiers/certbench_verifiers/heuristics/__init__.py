"""Ascents and branching scores. They only propose, so nothing here is trusted."""
