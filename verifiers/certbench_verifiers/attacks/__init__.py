"""Searches for witnesses. What they find is replayed, so nothing here is trusted."""
