"""Which neuron a subproblem is split on, and where the ascents of its halves start."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from certbench_verifiers.heuristics.lagrangian import Lagrangian, Point
from certbench_verifiers.heuristics.lagrangian_ascent import BestPoint, best_touch, variables_of
from certbench_verifiers.numerics.interval import Interval

# Steps that gained nothing were too long, and would be so for the halves as well.
_FASTER, _SLOWER, _LEAST_PACE = 1.3, 0.4, 0.01
_TOUCH_SHARE = 0.2  # of the way to the last minimiser; more would swing from split to split
_FACTOR_SHARE = 0.25  # of a product's gap: a split halves it, and the factor then has no tilt
_TIE_BREAK = 1e-3  # what a gap counts for where it costs the bound nothing


@dataclass(frozen=True, eq=False)
class WarmStart:
    """For each subproblem, where its parent's ascent ended. The shapes are those of a `Point`."""

    weights: Tensor
    variables: Tensor
    anchors: Tensor
    pace: Tensor  # subproblems × 1
    touch: Tensor | None

    @classmethod
    def at_root(cls, dual: Lagrangian, members: Tensor) -> WarmStart:
        weights, point = members / members.sum(1, keepdim=True), dual.point(dual.root, members)
        variables, pace = variables_of(dual, point, dual.root), torch.ones_like(members[:, :1])
        return cls(weights, variables, point.anchors, pace, best_touch(dual, weights))

    def after(
        self, dual: Lagrangian, point: Point, found: BestPoint, bounds: Interval
    ) -> WarmStart:
        pace = self.pace * torch.where(found.gain > 0, _FASTER, _SLOWER)[:, None]
        if (touch := self.touch) is not None:
            touch = touch.lerp(found.neurons.nan_to_num(0.0), _TOUCH_SHARE)
        variables = variables_of(dual, point, bounds)
        return WarmStart(point.weights, variables, point.anchors, pace.clamp(_LEAST_PACE, 1), touch)


def first_multipliers(
    dual: Lagrangian, point: Point, found: BestPoint, kept: Tensor, columns: Tensor
) -> Tensor:
    """For the neuron that each half was split on, halves × 1.

    Where the lower line was in use, they start each half at its parent's bound.
    """
    at = kept[:, None], columns[:, None]
    leaks = dual.leaks[0, at[1]]
    own_slopes = torch.cat([leaks, torch.ones_like(leaks)], 1)
    starts = found.coefficients[at].relu() * (point.lower_slope[at] - own_slopes)
    return starts.where(dual.is_rectifier[0, at[1]], point.multiplier[at]).view(-1, 1)


def split_worth(
    dual: Lagrangian, point: Point, found: BestPoint, bounds: Interval, cuts: Tensor
) -> Tensor:
    """Subproblems × undecided values: what each one's lines cost the bound (Bunel et al., 2020).

    Trying out the best few, as FSB does, costs as many passes as it saves in subproblems.
    """
    coefficients = found.coefficients
    gap = point.upper_offset - point.lower_offset
    gap = gap.addcmul(point.upper_slope - point.lower_slope, cuts)
    widest = gap * (coefficients.abs() * _TIE_BREAK - coefficients.clamp(max=0))
    if dual.is_rectifier.all():
        return widest.nan_to_num(0.0)
    # A curve's lines both give something away, and most so where the relaxation is least.
    neurons = found.neurons.clamp(bounds.lower, bounds.upper)
    true = torch.cat([site.activation(neurons[:, site.span]) for site in dual.sites.values()], 1)
    below = true - torch.addcmul(point.lower_offset, point.lower_slope, neurons)
    above = true - torch.addcmul(point.upper_offset, point.upper_slope, neurons)
    lost = coefficients * below.where(coefficients > 0, above)
    if point.planes:
        lost = lost.addcmul(found.tensions, bounds.radius, value=_FACTOR_SHARE)
    return (lost + _TIE_BREAK * widest).nan_to_num(0.0)
