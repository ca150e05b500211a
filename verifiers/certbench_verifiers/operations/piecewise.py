"""Piecewise-linear activations: ReLU, leaky ReLU, Clip and Sign."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from certbench.sdk import Elementwise, functions
from certbench_verifiers.numerics.interval import Interval
from certbench_verifiers.numerics.rounding import underflow, unit_roundoff
from certbench_verifiers.operations.activation import Activation, Enclosure, Lines, Pair
from certbench_verifiers.operations.base import Slopes
from certbench_verifiers.operations.staircase import Staircase


@dataclass(frozen=True, eq=False)
class Rectifier(Activation):
    """max(x, leak·x), which is convex. The leak is at most 1, and is a float32."""

    leak: float = 0.0
    free_slopes: ClassVar[int] = 1

    def __call__(self, *values: Tensor) -> Tensor:
        (value,) = values
        return torch.nn.functional.leaky_relu(value, self.leak) if self.leak else value.relu()

    def interval(self, source: Interval) -> Interval:
        if not self.leak:
            return Interval(source.lower.relu(), source.upper.relu())
        kink = torch.zeros_like(source.lower).clamp(source.lower, source.upper)
        values = self(torch.stack([source.lower, kink, source.upper]))
        lower, upper = values.amin(0), values.amax(0)
        # Only a negative x is multiplied, and so rounded.
        dtype = lower.dtype
        slack = (4 * unit_roundoff(dtype) * self.leak) * source.lower.detach().clamp(max=0)
        slack = slack.abs() + underflow(dtype)
        return Interval.computed(lower - slack, upper + slack)

    def undecided(self, source: Interval) -> Tensor:
        return (source.lower < 0) & (source.upper > 0)

    def slope_range(self, lower: Tensor, upper: Tensor) -> Pair:
        least = torch.full_like(lower, self.leak).masked_fill_(lower >= 0, 1.0)
        return least, least.masked_fill(upper > 0, 1.0)

    def slopes(self, lower: Tensor, upper: Tensor, rule: Slopes) -> Pair:
        chord = self.chord(lower, upper)
        if rule == Slopes.PARALLEL:
            return chord, chord
        return torch.full_like(lower, self.leak).masked_fill_(upper > -lower, 1.0), chord

    def offsets(self, lower: Tensor, upper: Tensor, slopes: Pair) -> Pair:
        # A line through the origin with a slope in `slope_range` is below f. And f(x) − s·x is
        # convex, so it is greatest at an end.
        above = slopes[1]
        highest = torch.maximum(self(lower) - above * lower, self(upper) - above * upper)
        return torch.zeros_like(lower), highest

    def relax(self, source: Interval, error: Tensor, slopes: Slopes, terms: int) -> Lines:
        if self.leak or source.lower.requires_grad:
            return super().relax(source, error, slopes, terms)
        # The same lines in a third of the operations, for the commonest case. The chord is only
        # three roundings off, so the line through its left end misses the right by less than the
        # slack. A chord that underflows belongs to a height that the slack covers whole.
        enclosure = Enclosure(self, source, error, terms)
        depth, height = source.lower.clamp(max=0).neg_(), source.upper.relu()
        chord = (depth / height).add_(1).reciprocal_().nan_to_num_(0.0)
        below = chord if slopes == Slopes.PARALLEL else (height > depth).to(chord.dtype)
        slack = enclosure.slack(height, height.sign())
        high = slack.addcmul(depth[:, None], chord[:, None], value=1 + enclosure.offset_slack)
        return Lines(enclosure, below[:, None], -slack, chord[:, None], high)


@dataclass(frozen=True, eq=False)
class Clip(Activation):
    """min(max(x, floor), ceiling), where floor ≤ ceiling and either may be infinite."""

    floor: float
    ceiling: float

    def _limits(self, like: Tensor) -> Interval:
        """Where the floor and the ceiling lie, for a type that may not hold them."""
        limits = like.new_tensor([self.floor, self.ceiling], dtype=torch.float64)
        return Interval(limits, limits).to(like.dtype)

    def _nearest_limits(self, like: Tensor) -> Tensor:
        return like.new_tensor([self.floor, self.ceiling], dtype=torch.float64).to(like.dtype)

    def __call__(self, *values: Tensor) -> Tensor:
        return values[0].clamp(*self._nearest_limits(values[0]))

    def interval(self, source: Interval) -> Interval:
        limits = self._limits(source.lower)
        return Interval(source.lower.clamp(*limits.lower), source.upper.clamp(*limits.upper))

    def slope_range(self, lower: Tensor, upper: Tensor) -> Pair:
        floor, ceiling = self._nearest_limits(lower)
        least = ((lower >= floor) & (upper <= ceiling)).to(lower.dtype)
        return least, least.masked_fill((upper > floor) & (lower < ceiling), 1.0)

    def _kinks(self, lower: Tensor, upper: Tensor) -> Pair:
        floor, ceiling = self._nearest_limits(lower)
        return floor.clamp(lower, upper), ceiling.clamp(lower, upper)

    def slopes(self, lower: Tensor, upper: Tensor, rule: Slopes) -> Pair:
        if rule == Slopes.PARALLEL:
            chord = self.chord(lower, upper)
            return chord, chord
        # The slopes of the convex and the concave envelope at the middle.
        first, second = self._kinks(lower, upper)
        middle = (lower + upper) / 2
        below, above = self.chord(first, upper), self.chord(lower, second)
        return below * (middle > first), above * (middle < second)

    def offsets(self, lower: Tensor, upper: Tensor, slopes: Pair) -> Pair:
        # f(x) − s·x is linear between the ends and kinks, so its extremes are among them. Casting
        # the limits moves f by one rounding of its height, or by an underflow.
        points = torch.stack([lower, *self._kinks(lower, upper), upper])
        values = self(points)
        return (values - slopes[0] * points).amin(0), (values - slopes[1] * points).amax(0)


@dataclass(frozen=True, eq=False)
class Sign(Staircase):
    """Attacks look for it, as binarised networks are made of it."""

    function: Elementwise = functions.SIGN
