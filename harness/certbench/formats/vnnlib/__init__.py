"""Reads VNN-LIB 1.0 and 2.0."""

from certbench.formats.vnnlib.reader import read_property

__all__ = ["read_property"]
