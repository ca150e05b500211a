"""Bounds on the pixels of a transformed image, as functions of the parameters."""
