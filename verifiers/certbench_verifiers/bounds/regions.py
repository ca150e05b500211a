"""Batches of input regions, over which linear functions can be minimised."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from certbench_verifiers.bounds.interval import Interval
from certbench_verifiers.bounds.rounding import gamma, inflation, underflow
from certbench_verifiers.network.operations.base import dot


class Region(Protocol):
    @property
    def hull(self) -> Interval:
        """A box around each region."""

    def minimum(self, coefficients: Tensor, terms: int) -> Tensor:
        """A lower bound on each row, with slack enough to be one of `terms` summands."""


def dot_slack(size: int, terms: int, dtype: torch.dtype) -> float:
    """The relative slack of a dot product over an interval's centre and radius."""
    steps = size + terms + 8
    return inflation(steps, dtype) * gamma(steps, dtype)


@dataclass(frozen=True, eq=False)
class Box:
    hull: Interval

    def minimum(self, coefficients: Tensor, terms: int) -> Tensor:
        hull, dtype = self.hull, coefficients.dtype
        slack = dot_slack(coefficients.shape[-1], terms, dtype)
        radius = hull.radius.add(hull.magnitude, alpha=slack) + underflow(dtype)
        return dot(coefficients, hull.centre[:, None]) - dot(coefficients.abs(), radius[:, None])


@dataclass(frozen=True, eq=False)
class BallInBox:
    """The part of each box that lies within an l2 distance of one centre."""

    hull: Interval
    centre: Tensor  # float64
    radius: float

    def minimum(self, coefficients: Tensor, terms: int) -> Tensor:
        # Split a into p + q in any way: then a·x ≥ (p·centre − radius·‖p‖) + min of q·x on the box.
        dtype, size = coefficients.dtype, coefficients.shape[-1]
        centre = self.centre.to(dtype).expand_as(self.hull.lower)[:, None]
        share = self._ball_share(coefficients.detach(), centre)
        slack = dot_slack(size, terms, dtype)
        length = share.norm(dim=-1) * (1 + slack) + math.sqrt(size) * underflow(dtype)
        # Rounding q errs by a rounding of |q|·|x|, which is one more term for the box to pay.
        box_part = Box(self.hull).minimum(coefficients - share, terms + 4)
        doubt = dot(share.abs(), slack * centre.abs() + underflow(dtype))
        return box_part + (dot(share, centre) - doubt - length * (self.radius + underflow(dtype)))

    def _ball_share(self, coefficients: Tensor, centre: Tensor) -> Tensor:
        """The best p is −d/t, where the minimiser's offset d = clamp(−t·a) has the radius."""
        low, high = (end.detach()[:, None] - centre for end in (self.hull.lower, self.hull.upper))
        tiny = underflow(coefficients.dtype)
        step = self.radius / coefficients.norm(dim=-1, keepdim=True).clamp(min=tiny)
        for _ in range(4):
            offset = (-step * coefficients).clamp(low, high)
            step = step * self.radius / offset.norm(dim=-1, keepdim=True).clamp(min=tiny)
        return ((-step * coefficients).clamp(low, high) / -step).nan_to_num(0.0, 0.0, 0.0)
