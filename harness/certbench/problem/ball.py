"""Robustness in a norm ball around a labelled input."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from certbench.problem.arrays import Floats
from certbench.problem.sample import Sample

Norm = Literal["linf", "l2"]


@dataclass(frozen=True, eq=False)
class Ball:
    """Does another class tie or win within `epsilon`? A witness is the flat perturbed sample."""

    sample: Sample
    norm: Norm
    epsilon: float
    clip: bool  # whether perturbed values stay in [0, 1]

    def box(self) -> tuple[Floats, Floats]:
        """The flat limits of each value, rounded to the nearest float64."""
        centre = self.sample.values.ravel()
        lower, upper = centre - self.epsilon, centre + self.epsilon
        return (lower.clip(0, 1), upper.clip(0, 1)) if self.clip else (lower, upper)

    def contains(self, point: Floats) -> bool:
        lower, upper = self.box()
        if not np.all((lower <= point) & (point <= upper)):
            return False
        offset = point - self.sample.values.ravel()
        return self.norm == "linf" or bool(np.linalg.norm(offset) <= self.epsilon)
