"""The maximum over windows, as in max pooling."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from certbench_verifiers.numerics.interval import Interval
from certbench_verifiers.numerics.rounding import gamma, inflation, underflow
from certbench_verifiers.operations.base import Band, Nonlinear, Relaxation, Slopes, dot


@dataclass(frozen=True, eq=False)
class Maximum(Nonlinear):
    windows: Tensor  # outputs × window size: positions in the source, which may repeat

    @cached_property
    def _members(self) -> Tensor:
        """In this order, attacks run and differentiate it several times as fast."""
        return self.windows.T.flatten()

    def __call__(self, *values: Tensor) -> Tensor:
        members = values[0].gather(-1, self._members.expand(*values[0].shape[:-1], -1))
        return members.unflatten(-1, (-1, len(self.windows))).amax(-2)

    def interval(self, source: Interval) -> Interval:
        return Interval(*(end[:, self.windows].amax(-1) for end in (source.lower, source.upper)))

    def _position_of_greatest(self, values: Tensor) -> Tensor:
        outputs = torch.arange(len(self.windows), device=values.device)
        return self.windows[outputs, values[:, self.windows].argmax(-1)]

    def _greatest_rival(self, upper: Tensor, position: Tensor) -> Tensor:
        is_own = self.windows == position[..., None]
        return upper[:, self.windows].masked_fill(is_own, -math.inf).amax(-1)

    def undecided(self, source: Interval) -> Tensor:
        can_win = source.upper[:, self.windows] > self(source.lower)[..., None]
        contested = can_win & (can_win.sum(-1, keepdim=True) > 1)
        positions = self.windows.flatten().expand(len(contested), -1)
        counts = torch.zeros_like(source.lower, dtype=torch.long)
        return counts.scatter_add_(1, positions, contested.flatten(1).long()) > 0

    def relax(self, source: Interval, error: Tensor, slopes: Slopes, terms: int) -> Relaxation:
        # Below, any one member of the window will do. Above, the maximum is at most
        # max(x, rival), with x the member that reaches highest: a convex function of x alone.
        below = self._position_of_greatest(source.lower)
        above = self._position_of_greatest(source.upper)
        lower, upper = source.lower.gather(1, above), source.upper.gather(1, above)
        start = self._greatest_rival(source.upper, above).maximum(lower)
        dtype = lower.dtype
        slope = ((upper - start) / (upper - lower).clamp(min=underflow(dtype))).clamp(0, 1)
        if slopes == Slopes.DEEPPOLY:
            slope = (start <= lower).to(dtype)
        offset = torch.maximum(start - slope * lower, upper - slope * upper)

        # One coefficient of the source gathers a term from every window that holds it.
        overlap = int(self.windows.flatten().bincount().max())
        steps = len(self.windows) + overlap + terms + 8
        slack = gamma(overlap + terms + 8, dtype) * source.magnitude + error
        slack = inflation(steps, dtype) * slack + underflow(dtype) * (1 + source.peak)
        offset_slack = inflation(steps, dtype) * gamma(steps, dtype) * offset.detach().abs()
        upper_offset = offset + (slack.gather(1, above) + offset_slack)
        lead = self._greatest_rival(source.upper, below) - source.lower.gather(1, below)
        shortfall = lead.detach().clamp(min=0) * inflation(8, dtype)
        parts = below, -slack.gather(1, below), above, slope, upper_offset, shortfall
        return Members(source.lower.shape[1], *(part[:, None] for part in parts))


@dataclass(frozen=True, eq=False)
class Members(Relaxation):
    """Each output lies between two lines, each in one member of its window."""

    source_size: int
    lower_member: Tensor
    lower_offset: Tensor
    upper_member: Tensor
    upper_slope: Tensor
    upper_offset: Tensor
    shortfall: Tensor  # the most by which the lower member can miss the maximum

    def _scatter(self, values: Tensor, members: Tensor) -> Tensor:
        total = values.new_zeros(*values.shape[:2], self.source_size)
        return total.scatter_add_(2, members.expand_as(values), values)

    def substitute(self, coefficients: Tensor) -> tuple[Tensor, Tensor]:
        positive = coefficients.clamp(min=0)
        negative = coefficients - positive
        total = self._scatter(positive, self.lower_member)
        total.scatter_add_(2, self.upper_member.expand_as(negative), negative * self.upper_slope)
        return total, dot(positive, self.lower_offset) + dot(negative, self.upper_offset)

    def loss(self, coefficients: Tensor) -> Tensor:
        return self._scatter(coefficients.abs() * self.shortfall / 4, self.upper_member)

    def band(self) -> Band:
        high = self.shortfall[:, 0]
        return Band(
            torch.ones_like(high), -gamma(8, high.dtype) * high, high, self.lower_member[:, 0]
        )

    def carry(self, changes: Tensor) -> Tensor:
        return changes.gather(2, self.upper_member.expand(-1, changes.shape[1], -1))
