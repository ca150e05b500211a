"""Smooth activations: sigmoid, tanh, the reciprocal, the square, sine and cosine."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from certbench_verifiers.numerics.interval import Interval
from certbench_verifiers.numerics.rounding import gamma, inflation, underflow
from certbench_verifiers.operations.activation import LIBRARY_ROUNDINGS, Activation, Pair
from certbench_verifiers.operations.base import Slopes


@dataclass(frozen=True, eq=False)
class Smooth(Activation):
    share_step: ClassVar[float] = (
        0.1  # the best slope is near the first, not at an end of the range
    )
    evaluation_roundings: ClassVar[int] = LIBRARY_ROUNDINGS + 12

    @abstractmethod
    def derivative(self, value: Tensor) -> Tensor:
        """f′, to within the roundings of two library calls and two products."""

    def convex_minimum(self, start: Tensor, end: Tensor, slope: Tensor, guess: Tensor) -> Tensor:
        """A lower bound on g(x) = f(x) − slope·x on a stretch where f is convex.

        g lies above its tangent at any point, so a poor guess at the minimiser only costs
        tightness. A good one makes the tangent flat.
        """
        point = guess.nan_to_num().clamp(start, end).detach()
        with torch.no_grad():
            derivative = self.derivative(point)
            doubt = gamma(2 * LIBRARY_ROUNDINGS + 8, point.dtype) * derivative.abs()
            tilt = derivative - slope
            leftward = (tilt + doubt).clamp(min=0) * (point - start)
            rightward = (doubt - tilt).clamp(min=0) * (end - point)
            drop = torch.maximum(leftward, rightward)
        return self(point) - slope * point - drop

    def _widened(self, lower: Tensor, upper: Tensor) -> Interval:
        relative, floor = gamma(LIBRARY_ROUNDINGS + 4, lower.dtype), underflow(lower.dtype)
        return Interval.computed(
            lower - (relative * lower.detach().abs() + floor),
            upper + (relative * upper.detach().abs() + floor),
        )

    def _as_run(self, source: Interval, lower: Tensor, upper: Tensor) -> Interval:
        """From bounds on f. The runtime's values can even leave f's range."""
        error = self.deviation(source) * inflation(1, lower.dtype)
        rounding = gamma(4, lower.dtype) * (Interval(lower, upper).magnitude + error)
        return Interval(lower - (error + rounding), upper + (error + rounding))


@dataclass(frozen=True, eq=False)
class SShaped(Smooth):
    """Rises, is convex left of 0, and is symmetric about (0, f(0)), with values in [least, 1]."""

    least: ClassVar[float]

    @abstractmethod
    def left_point_of_slope(self, slope: Tensor) -> Tensor: ...

    def interval(self, source: Interval) -> Interval:
        widened = self._widened(self(source.lower), self(source.upper))
        return self._as_run(source, widened.lower.clamp(min=self.least), widened.upper.clamp(max=1))

    def height(self, source: Interval) -> Tensor:
        return torch.ones_like(source.lower)  # the upper line is a reflection, through 2·f(0) ≤ 1

    def undecided(self, source: Interval) -> Tensor:
        return source.lower < source.upper

    def slope_range(self, lower: Tensor, upper: Tensor) -> Pair:
        flattest = torch.minimum(self.derivative(lower), self.derivative(upper))
        steepest = self.derivative(torch.zeros_like(lower).clamp(lower, upper))
        return flattest, steepest.maximum(flattest)

    def slopes(self, lower: Tensor, upper: Tensor, rule: Slopes) -> Pair:
        if rule == Slopes.ADAPTIVE:
            return self.slopes_near(lower, upper, (lower + upper) / 2)
        chord = self.chord(lower, upper)
        if rule == Slopes.PARALLEL:
            return chord, chord
        flattest = self.slope_range(lower, upper)[0]
        return chord.where(lower >= 0, flattest), chord.where(upper <= 0, flattest)

    def slopes_near(self, lower: Tensor, upper: Tensor, point: Tensor) -> Pair:
        return self._lower_slope(lower, upper, point), self._lower_slope(-upper, -lower, -point)

    def _lower_slope(self, lower: Tensor, upper: Tensor, point: Tensor) -> Tensor:
        # The convex envelope follows f up to a point, and is straight from there to the upper end.
        # Dinkelbach's iteration finds that point.
        chord = slope = self.chord(lower, upper)
        for _ in range(3):
            touch = self.left_point_of_slope(slope.detach()).clamp(lower, upper)
            slope = torch.maximum(chord, self.chord(touch, upper))
        return torch.where(point < touch, self.derivative(point), slope)

    def offsets(self, lower: Tensor, upper: Tensor, slopes: Pair) -> Pair:
        reflected = self._minimum(-upper, -lower, slopes[1])
        return self._minimum(lower, upper, slopes[0]), (self.least + 1) - reflected

    def _minimum(self, lower: Tensor, upper: Tensor, slope: Tensor) -> Tensor:
        # The concave stretch is least at an end: `upper`, or where the convex one stops.
        inflection = torch.zeros_like(lower).clamp(lower, upper)
        guess = self.left_point_of_slope(slope.detach())
        convex = self.convex_minimum(lower, inflection, slope, guess)
        return torch.minimum(convex, self(upper) - slope * upper)


@dataclass(frozen=True, eq=False)
class Sigmoid(SShaped):
    least: ClassVar[float] = 0.0

    def __call__(self, *values: Tensor) -> Tensor:
        return values[0].sigmoid()

    def derivative(self, value: Tensor) -> Tensor:
        return value.sigmoid() * (-value).sigmoid()  # σ·(1 − σ) would cancel

    def left_point_of_slope(self, slope: Tensor) -> Tensor:
        # The smaller root of σ·(1 − σ) = slope, in the form that does not cancel.
        slope = slope.clamp(underflow(slope.dtype), 0.25)
        return torch.logit(2 * slope / (1 + (1 - 4 * slope).sqrt()))


@dataclass(frozen=True, eq=False)
class Tanh(SShaped):
    """tanh x = 2·σ(2x) − 1."""

    least: ClassVar[float] = -1.0

    def __call__(self, *values: Tensor) -> Tensor:
        return values[0].tanh()

    def deviation(self, source: Interval) -> Tensor:
        """Its error is relative to its value, down to where float32 underflows."""
        height = self(source.magnitude) * inflation(LIBRARY_ROUNDINGS, source.lower.dtype)
        return self.runtime_error * height + underflow(torch.float32)

    def derivative(self, value: Tensor) -> Tensor:
        return 4 * Sigmoid().derivative(2 * value)

    def left_point_of_slope(self, slope: Tensor) -> Tensor:
        return Sigmoid().left_point_of_slope(slope / 4) / 2


@dataclass(frozen=True, eq=False)
class Reciprocal(Smooth):
    """1 / x: odd, and convex right of 0. Nothing is known of it on an interval that holds 0."""

    def __call__(self, *values: Tensor) -> Tensor:
        return values[0].reciprocal()

    def derivative(self, value: Tensor) -> Tensor:
        return -value.reciprocal().square()

    def interval(self, source: Interval) -> Interval:
        pole = (source.lower <= 0) & (source.upper >= 0)
        return self._widened(
            self(source.upper).masked_fill(pole, -math.inf),
            self(source.lower).masked_fill(pole, math.inf),
        )

    def slope_range(self, lower: Tensor, upper: Tensor) -> Pair:
        first, second = self.derivative(lower), self.derivative(upper)
        return torch.minimum(first, second), torch.maximum(first, second)

    def undecided(self, source: Interval) -> Tensor:
        return source.lower < source.upper

    def slopes(self, lower: Tensor, upper: Tensor, rule: Slopes) -> Pair:
        chord = -self(lower * upper)
        tangent = chord if rule == Slopes.PARALLEL else self.derivative((lower + upper) / 2)
        return torch.where(lower > 0, tangent, chord), torch.where(lower > 0, chord, tangent)

    def offsets(self, lower: Tensor, upper: Tensor, slopes: Pair) -> Pair:
        # Across the pole these mean nothing, but the infinite height makes the slack infinite.
        return self._minimum(lower, upper, slopes[0]), -self._minimum(-upper, -lower, slopes[1])

    def _minimum(self, lower: Tensor, upper: Tensor, slope: Tensor) -> Tensor:
        convex = self.convex_minimum(lower, upper, slope, (-slope).rsqrt())
        concave = torch.minimum(self(lower) - slope * lower, self(upper) - slope * upper)
        return torch.where(lower > 0, convex, concave)


@dataclass(frozen=True, eq=False)
class Square(Smooth):
    def __call__(self, *values: Tensor) -> Tensor:
        return values[0].square()

    def derivative(self, value: Tensor) -> Tensor:
        return 2 * value

    def interval(self, source: Interval) -> Interval:
        nearest = torch.zeros_like(source.lower).clamp(source.lower, source.upper)
        widened = self._widened(self(nearest), self(source.lower).maximum(self(source.upper)))
        return Interval(widened.lower.clamp(min=0), widened.upper)

    def slope_range(self, lower: Tensor, upper: Tensor) -> Pair:
        return 2 * lower.minimum(upper), 2 * upper

    def slopes(self, lower: Tensor, upper: Tensor, rule: Slopes) -> Pair:
        return lower + upper, lower + upper  # the chord, and the tangent at the middle

    def slopes_near(self, lower: Tensor, upper: Tensor, point: Tensor) -> Pair:
        return 2 * point, lower + upper

    def offsets(self, lower: Tensor, upper: Tensor, slopes: Pair) -> Pair:
        below, above = slopes
        highest = torch.maximum(self(lower) - above * lower, self(upper) - above * upper)
        return self.convex_minimum(lower, upper, below, below / 2), highest


@dataclass(frozen=True, eq=False)
class Wave(Smooth):
    """The sine, or the cosine."""

    is_cosine: bool

    def __call__(self, *values: Tensor) -> Tensor:
        return values[0].cos() if self.is_cosine else values[0].sin()

    def derivative(self, value: Tensor) -> Tensor:
        return -value.sin() if self.is_cosine else value.cos()

    def height(self, source: Interval) -> Tensor:
        return torch.ones_like(source.lower)

    def interval(self, source: Interval) -> Interval:
        flat = torch.zeros_like(source.lower)
        widened = self._widened(*self.offsets(source.lower, source.upper, (flat, flat)))
        # The samples and the sag, which can cancel, each err relative to 1.
        slack = gamma(self.evaluation_roundings, flat.dtype)
        return self._as_run(
            source, (widened.lower - slack).clamp(min=-1), (widened.upper + slack).clamp(max=1)
        )

    def undecided(self, source: Interval) -> Tensor:
        return source.lower < source.upper

    def slope_range(self, lower: Tensor, upper: Tensor) -> Pair:
        slope, reach = self.derivative((lower + upper) / 2), (upper - lower).abs() / 2
        return (slope - reach).clamp(min=-1), (slope + reach).clamp(max=1)

    def slopes(self, lower: Tensor, upper: Tensor, rule: Slopes) -> Pair:
        chord = self.chord(lower, upper)
        return chord, chord

    def offsets(self, lower: Tensor, upper: Tensor, slopes: Pair) -> Pair:
        # Between two samples h apart, f(x) − s·x is within h²/8·max|f″| of its chord, and |f″| ≤ 1.
        inner = [lower.lerp(upper, step / 8).clamp(lower, upper) for step in range(1, 8)]
        points = torch.stack([lower, *inner, upper])
        values, sag = self(points), points.diff(dim=0).abs().amax(0).square() / 7.9
        low, high = (values - slopes[0] * points).amin(0), (values - slopes[1] * points).amax(0)
        # Over many periods, |f| ≤ 1 says more.
        ends = points[:: len(points) - 1]
        least, most = -1 - (slopes[0] * ends).amax(0), 1 - (slopes[1] * ends).amin(0)
        return (low - sag).maximum(least), (high + sag).minimum(most)
