"""Robustness in a norm ball around a labelled input."""

from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Context, Decimal
from functools import cache
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field

from certbench.errors import InputError
from certbench.problem.arrays import Floats
from certbench.problem.keys import SuiteTable
from certbench.problem.labelled import Labelled
from certbench.problem.row import Terms
from certbench.problem.sample import Sample
from certbench.text import exact

Norm = Literal["linf", "l2"]

_JUST_INSIDE = 1 - 1e-9  # of ε, so that rounding leaves a point in the ball


class BallTable(SuiteTable):
    norm: Norm
    epsilon: float = Field(ge=0)


class ClipKey(SuiteTable):
    clip: bool | None = None
    """Whether a ball or radius stays in [0, 1], as its input must. Default: only for images."""


def is_clipped(keys: Any) -> bool:
    return bool(not keys.table if keys.clip is None else keys.clip)


def describe_clipping(terms: Terms) -> str:
    return {True: ", clipped to [0, 1]", False: ", not clipped", None: ""}[terms.get("clip")]


@dataclass(frozen=True, eq=False)
class Ball(Labelled):
    """Does the requirement fail within `epsilon`? A witness is the flat perturbed sample."""

    key = "ball"
    extent = "at every point of the ball"

    class Keys(ClipKey):
        ball: BallTable | None = None
        """`norm`, `"linf"` or `"l2"`, and `epsilon`, on the [0, 1] scale or in a table's units."""

    norm: Norm
    epsilon: float
    clip: bool  # whether perturbed values stay in [0, 1]

    @classmethod
    def read(cls, keys: Any, sample: Sample, name: str, source: Path) -> Self:
        return cls(sample, keys.ball.norm, keys.ball.epsilon, is_clipped(keys))

    def terms(self) -> Terms:
        return {"ball.norm": self.norm, "ball.epsilon": float(self.epsilon), "clip": self.clip}

    @classmethod
    def describe(cls, terms: Terms) -> str:
        size = f"{terms['ball.norm']} ball of ε = {exact(terms['ball.epsilon'])}"
        return f"{size} around the input{describe_clipping(terms)}"

    def check(self, name: str) -> None:
        lowest, highest = self.sample.values.min(), self.sample.values.max()
        if self.clip and not 0 <= lowest <= highest <= 1:
            raise InputError(
                f"{name} has values from {lowest:g} to {highest:g}, outside the clipping range"
                " [0, 1]; set pixel_max to scale them, or clip = false"
            )

    def box(self) -> tuple[Floats, Floats]:
        """The flat limits of each value, rounded to the nearest float64."""
        centre = self.sample.values.ravel()
        lower, upper = centre - self.epsilon, centre + self.epsilon
        return (lower.clip(0, 1), upper.clip(0, 1)) if self.clip else (lower, upper)

    def outside(self, point: Floats) -> float:
        outside = super().outside(point)
        return outside if self.is_box else max(outside, self._length(point) - self.epsilon)

    def pulled_inside(self, point: Floats) -> Floats:
        if self.is_box or (distance := self._length(point)) <= self.epsilon:
            return point
        centre, share = self.sample.values.ravel(), _JUST_INSIDE * self.epsilon / distance
        return (centre + share * (point - centre)).clip(*self.box())

    def _length(self, point: Floats) -> float:
        return float(np.linalg.norm(point - self.sample.values.ravel()))

    @property
    def is_box(self) -> bool:
        return self.norm == "linf"

    def edges(self, upper: bool, outward: Context) -> Iterable[Decimal]:
        step = Decimal(self.epsilon if upper else -self.epsilon)

        @cache
        def edge(centre: float) -> Decimal:
            moved = outward.add(Decimal(centre), step)
            return min(max(moved, Decimal(0)), Decimal(1)) if self.clip else moved

        return map(edge, self.sample.values.ravel().tolist())
