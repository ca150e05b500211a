"""The distance from a labelled input to the decision boundary."""

from dataclasses import dataclass

import numpy as np

from certbench.problem.arrays import Floats
from certbench.problem.ball import Ball, Norm
from certbench.problem.sample import Sample

_FARTHEST = 1e30  # still finite in float32


@dataclass(frozen=True, eq=False)
class Radius:
    """How far is the nearest input at which another class ties or wins?

    A lower bound r says that there is none nearer than r. A witness is such an input, flat, and
    its distance is an upper bound.
    """

    sample: Sample
    norm: Norm
    clip: bool  # whether perturbed values stay in [0, 1]

    def ball(self, epsilon: float) -> Ball:
        return Ball(self.sample, self.norm, epsilon, self.clip)

    def box(self) -> tuple[Floats, Floats]:
        """The flat limits of each value of a witness."""
        return self.ball(np.inf).box()

    @property
    def reach(self) -> float:
        """The largest ε worth asking about. If values are clipped, its ball holds them all."""
        farthest_corner = np.where(self.sample.values.ravel() < 0.5, 1.0, 0.0)
        return self.distance(farthest_corner) if self.clip else _FARTHEST

    def distance(self, point: Floats) -> float:
        offset = point - self.sample.values.ravel()
        return float(np.linalg.norm(offset, 2 if self.norm == "l2" else np.inf))
