"""The distance from a labelled input to the decision boundary."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from certbench.problem.arrays import Floats
from certbench.problem.ball import Ball, ClipKey, Norm, describe_clipping, is_clipped
from certbench.problem.labelled import Labelled
from certbench.problem.row import LARGEST, Replay, Terms
from certbench.problem.sample import Sample

_FARTHEST = 1e30  # still finite in float32


@dataclass(frozen=True, eq=False)
class Radius(Labelled):
    """How far is the nearest input at which the requirement fails?

    A lower bound r says that there is none nearer than r. A witness is such an input, flat, and
    its distance is an upper bound.
    """

    key = "radius"
    excludes = ("expected",)
    extent = "at every point nearer than the lower bound"

    class Keys(ClipKey):
        radius: Norm | None = None
        """The norm in which to bound each input's radius."""

    norm: Norm
    clip: bool  # whether perturbed values stay in [0, 1]

    @classmethod
    def read(cls, keys: Any, sample: Sample, name: str, source: Path) -> Self:
        return cls(sample, keys.radius, is_clipped(keys))

    def terms(self) -> Terms:
        return {"radius": self.norm, "clip": self.clip}

    @classmethod
    def describe(cls, terms: Terms) -> str:
        return f"the largest {terms['radius']} ball around the input{describe_clipping(terms)}"

    def check(self, name: str) -> None:
        self.ball(0.0).check(name)

    def judge(self, witness: Floats, outputs: Floats) -> Replay:
        if not (found := super().judge(witness, outputs)).valid:
            return found
        return replace(found, distance=min(self.distance(witness), LARGEST))

    def ball(self, epsilon: float) -> Ball:
        return Ball(self.sample, self.norm, epsilon, self.clip, requirement=self.requirement)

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
