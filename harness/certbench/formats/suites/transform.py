"""The notation has moved beside the question that it states."""

from certbench.problem.transform_notation import parse_transform

__all__ = ["parse_transform"]
