"""One rule that bounds any smooth function, from its record in `certbench.sdk.functions`.

`side` is 1 for the lower line and −1 for the upper. Comments speak of the lower line: for the
upper, exchange convex with concave, and least with greatest.
"""

import math
from dataclasses import dataclass
from functools import cache, reduce
from types import SimpleNamespace
from typing import ClassVar

import torch
from torch import Tensor

from certbench.sdk import Elementwise, functions
from certbench_verifiers.numerics.interval import Interval
from certbench_verifiers.numerics.rounding import gamma, inflation, underflow
from certbench_verifiers.operations.activation import Activation, Pair
from certbench_verifiers.operations.base import Slopes

Stretch = functions.Stretch

MATHS = SimpleNamespace(**vars(torch.special) | vars(torch))
_END_ROUNDINGS = functions.VALUE_ROUNDINGS + 4  # a value, and the widening of it
_TANGENT_STEPS = 3  # each about doubles the digits of a tangent's slope, and costs a dozen passes
_TABLE_SIZE = 2**16  # a longer table of slopes gives tighter lines, and misses the cache more
_EDGE_SHARE = 2**-10  # of an interval; tangents nearer to a domain's end are too steep to use
_WAVE_PARTS = 8  # twice as many would double the work, and quarter the sag between samples


@dataclass(frozen=True, eq=False)
class Smooth(Activation):
    function: Elementwise

    share_step: ClassVar[float] = 0.1  # the best slope is near the first, not at an end
    evaluation_roundings: ClassVar[int] = functions.VALUE_ROUNDINGS + 12

    def __call__(self, *values: Tensor) -> Tensor:
        return self.function.value(MATHS, values[0])

    def derivative(self, value: Tensor) -> Tensor:
        return self.function.derivative(MATHS, value)

    @property
    def runtime_error(self) -> float:
        return self.function.runtime_unit

    @property
    def may_fail(self) -> bool:
        function = self.function
        overflows = function.runtime_error is functions.RELATIVE and math.isinf(function.range[1])
        return overflows or self._has_edge or bool(function.poles)

    def undecided(self, source: Interval) -> Tensor:
        return source.lower < source.upper

    def interval(self, source: Interval) -> Interval:
        """Both ends are infinite where a finite argument may give NaN or infinity."""
        bounds = self._runtime_interval(source)
        if not self.may_fail or bounds.peak.isfinite().all():
            return bounds
        largest = min(0.999 * self.function.runtime_largest, torch.finfo(source.lower.dtype).max)
        finite = Interval(*(end.clamp(-largest, largest) for end in (source.lower, source.upper)))
        return _unknown_where(self._runtime_interval(finite).magnitude.isinf(), bounds)

    def _runtime_interval(self, source: Interval) -> Interval:
        bounds = self._true_interval(source)
        if not self.runtime_error:
            return bounds
        # The runtime's values can even leave f's range.
        # y ± c·|y| rises with y, so each end pays for its own size, and a small one keeps its sign.
        dtype, ends = source.lower.dtype, torch.stack([bounds.lower, bounds.upper]).detach().abs()
        error = gamma(4, dtype) * ends + self.deviation(source, ends) * inflation(4, dtype)
        return Interval.computed(bounds.lower - error[0], bounds.upper + error[1])

    def _true_interval(self, source: Interval) -> Interval:
        function, lower, upper = self.function, source.lower, source.upper
        if function.turning_points is None:
            low, high = self.offsets(lower, upper, (torch.zeros_like(lower),) * 2)
            # The terms of either can cancel, but each is a value of f, or a difference of two.
            sizes, roundings = (Interval(low, high).magnitude,) * 2, self.evaluation_roundings
        else:
            turns = [_nearest(point, lower, upper) for point in function.turning_points]
            low, high = _extremes([self(point) for point in (lower, *turns, upper)])
            sizes, roundings = (low.detach().abs(), high.detach().abs()), _END_ROUNDINGS
        below, above = (self._error_scale(size, source) for size in sizes)
        for pole in function.poles:
            has_pole = (lower <= pole) & (upper >= pole)
            below, above = (scale.masked_fill(has_pole, math.inf) for scale in (below, above))
        unit, floor = gamma(roundings, lower.dtype), underflow(lower.dtype)
        low, high = low.sub(below, alpha=unit) - floor, high.add(above, alpha=unit) + floor
        bounds = Interval.computed(low, high)
        least, most = _outward(function.range, lower.dtype)
        bounds = Interval(bounds.lower.clamp(min=least), bounds.upper.clamp(max=most))
        if not self._has_edge:
            return bounds
        return _unknown_where((lower < function.domain[0]) | (upper > function.domain[1]), bounds)

    @property
    def _has_edge(self) -> bool:
        return any(map(math.isfinite, self.function.domain))

    def _error_scale(self, size: Tensor, source: Interval) -> Tensor:
        """What the error of a value of this size, and of arithmetic on it, is relative to."""
        error = self.function.value_error
        return size if error is functions.RELATIVE else size.maximum(error(size, source.magnitude))

    def height(self, source: Interval) -> Tensor:
        # Across a pole the offsets mean nothing, but the infinite height makes the slack infinite.
        if math.isinf(most := max(map(abs, self.function.range))) or self._has_edge:
            return self._error_scale(self._true_interval(source).magnitude, source)
        return self._error_scale(torch.full_like(source.lower, most), source)

    @torch.no_grad()  # it only sizes slacks
    def deviation(self, source: Interval, size: Tensor | None = None) -> Tensor | float:
        error = self.function.runtime_error
        assert error is not None
        if size is None and error.relative:
            size = self._true_interval(source).magnitude
        scale = error(size, source.magnitude if error.of_argument else 0.0)
        if size is not None and error.relative:
            scale = scale.masked_fill(size > self.function.runtime_largest, math.inf)
        # No error stays relative where float32 underflows.
        return self.runtime_error * scale + (0.0 if error.absolute else underflow(torch.float32))

    def slope_range(self, lower: Tensor, upper: Tensor) -> Pair:
        if self._has_edge:
            start, end = self.function.domain
            margin = _EDGE_SHARE * (upper - lower).detach() + underflow(lower.dtype)
            lower, upper = (x.clamp(start + margin, end - margin) for x in (lower, upper))
        bends = [_nearest(point, lower, upper) for point in self.function.inflections]
        return _extremes([self.derivative(point) for point in (lower, *bends, upper)])

    def slopes(self, lower: Tensor, upper: Tensor, rule: Slopes) -> Pair:
        if rule == Slopes.PARALLEL:
            return (self.chord(lower, upper),) * 2
        if rule == Slopes.DEEPPOLY and self.function.convex == (True, False):
            # The paper's lines for an S-shaped curve: the chord where it will do, or the flattest.
            chord, bend = self.chord(lower, upper), self.function.stretches[0].end
            flattest = self.derivative(lower).minimum(self.derivative(upper))
            return chord.where(lower >= bend, flattest), chord.where(upper <= bend, flattest)
        return self.slopes_near(lower, upper, (lower + upper) / 2)

    @torch.no_grad()  # tuning replaces these slopes, and never follows their gradient
    def slopes_near(self, lower: Tensor, upper: Tensor, point: Tensor) -> Pair:
        heights, floor = {-1: self(lower), 1: self(upper)}, underflow(lower.dtype)
        chord = (heights[1] - heights[-1]) / (upper - lower).clamp(min=floor)
        tangent = self.derivative(point)

        def envelope(stretch: Stretch) -> Tensor:
            """The convex envelope's slope, were this the only convex stretch.

            The envelope follows f along it, until a line leaves for an end of the interval.
            Dinkelbach's iteration finds where that line touches f.
            """
            slope, within = tangent, _within(stretch, lower, upper)
            for limit, end, direction in (stretch.start, lower, -1), (stretch.end, upper, 1):
                touch: Tensor | float = limit  # beyond a pole, only the chord is left
                line = chord
                for _ in range(_TANGENT_STEPS if limit in self.function.inflections else 0):
                    touch = self._point_of_slope(line, stretch).clamp(*within)
                    run = end - touch
                    # How far the chord is above f there. If it is below, the chord will do.
                    gap = (heights[direction] - self(touch)).addcmul(chord, run, value=-1)
                    gap = gap.clamp(min=0) if stretch.side > 0 else gap.clamp(max=0)
                    line = chord.addcdiv(gap, run + direction * floor)
                if limit not in self.function.domain:
                    slope = line.where(point >= touch if direction > 0 else point <= touch, slope)
            return slope

        def best(side: int) -> Tensor:
            found = [envelope(part) for part in self.function.stretches if part.side == side]
            if len(found) < 2:
                return found[0] if found else chord
            slopes = torch.stack(torch.broadcast_tensors(*found))
            heights = side * (self._offset(lower, upper, slopes, side) + slopes * point)
            return slopes.gather(0, heights.argmax(0, keepdim=True))[0]

        return best(1), best(-1)

    def offsets(self, lower: Tensor, upper: Tensor, slopes: Pair) -> Pair:
        return self._offset(lower, upper, slopes[0], 1), self._offset(lower, upper, slopes[1], -1)

    def _offset(self, lower: Tensor, upper: Tensor, slope: Tensor, side: int) -> Tensor:
        # On a concave stretch, g(x) = f(x) − slope·x is least at an end. A convex stretch on that
        # side covers that end, even from outside the interval, as it then shrinks to the point.
        stretches = self.function.stretches
        outermost = (stretches[0], lower), (stretches[-1], upper)
        least = [self(end) - slope * end for stretch, end in outermost if stretch.side != side]
        least += [self._convex_least(lower, upper, slope, s) for s in stretches if s.side == side]
        return reduce(torch.minimum if side > 0 else torch.maximum, least)

    def _convex_least(
        self, lower: Tensor, upper: Tensor, slope: Tensor, stretch: Stretch
    ) -> Tensor:
        # g lies above its tangent at any point, so a poor guess at the minimiser only costs
        # tightness. A good one makes the tangent flat.
        with torch.no_grad():
            start, end = _within(stretch, lower, upper)
            point = self._point_of_slope(slope, stretch).nan_to_num().clamp(start, end)
            derivative = self.derivative(point)
            unit = gamma(functions.DERIVATIVE_ROUNDINGS, point.dtype)
            doubt = unit * self.function.derivative_error(derivative, point)
            tilt = derivative - slope if stretch.side > 0 else slope - derivative
            leftward = (tilt + doubt).clamp_(min=0).mul_(point - start)
            rightward = (doubt - tilt).clamp_(min=0).mul_(end - point)
            if self._has_edge:  # where the tangent may be vertical
                leftward.masked_fill_(point == start, 0)
                rightward.masked_fill_(point == end, 0)
        if lower.requires_grad:  # a point that is an end moves with it
            point = lower.where(point == lower, upper.where(point == upper, point))
        return (self(point) - slope * point).sub(leftward.maximum(rightward), alpha=stretch.side)

    def _point_of_slope(self, slope: Tensor, stretch: Stretch) -> Tensor:
        """About where on the stretch f′ is nearest to the slope. No proof rests on it."""
        if self.function.point_of_slope:
            return self.function.point_of_slope(MATHS, slope, stretch.side)
        points, slopes = _slope_table(self.function, stretch, slope.dtype, slope.device)
        wanted = (stretch.side * slope).contiguous()
        after = torch.searchsorted(slopes, wanted).clamp_(1, len(points) - 1)
        share = (wanted - slopes[after - 1]) / (slopes[after] - slopes[after - 1])
        return points[after - 1].lerp(points[after], share.nan_to_num_().clamp_(0, 1))


def _unknown_where(marks: Tensor, bounds: Interval) -> Interval:
    lower, upper = bounds.lower, bounds.upper
    return Interval(lower.masked_fill(marks, -math.inf), upper.masked_fill(marks, math.inf))


def _nearest(number: float, lower: Tensor, upper: Tensor) -> Tensor:
    if math.isinf(number):
        return upper if number > 0 else lower
    return torch.full_like(lower, number).clamp(lower, upper)


@cache
def _outward(limits: tuple[float, float], dtype: torch.dtype) -> tuple[float, float]:
    """Rounded to nearest, a range could cut off true values."""
    ends = Interval(*torch.tensor(limits, dtype=torch.float64)).to(dtype)
    return ends.lower.item(), ends.upper.item()


def _within(stretch: Stretch, lower: Tensor, upper: Tensor) -> list[Tensor]:
    return [_nearest(limit, lower, upper) for limit in stretch[:2]]


def _extremes(values: list[Tensor]) -> Pair:
    return reduce(torch.minimum, values), reduce(torch.maximum, values)


@cache
def _slope_table(
    function: Elementwise, stretch: Stretch, dtype: torch.dtype, device: torch.device
) -> Pair:
    """Points of a stretch, closest near 0 and reaching ±10⁸, and side·f′ at them, which rises."""
    points = torch.linspace(-19, 19, _TABLE_SIZE, dtype=torch.float64).sinh()
    points = points.clamp(stretch.start, stretch.end).unique()
    slopes = stretch.side * function.derivative(MATHS, points)
    return points.to(device, dtype), slopes.to(device, dtype)


@dataclass(frozen=True, eq=False)
class Square(Smooth):
    """Products are made of squares, so other code looks for them, and their slopes are direct."""

    function: Elementwise = functions.SQUARE

    def slopes(self, lower: Tensor, upper: Tensor, rule: Slopes) -> Pair:
        return (lower + upper,) * 2  # the chord, and the tangent at the middle

    def slopes_near(self, lower: Tensor, upper: Tensor, point: Tensor) -> Pair:
        return 2 * point, lower + upper


@dataclass(frozen=True, eq=False)
class Blur(Smooth):
    """x itself, but for the runtime's error. No split narrows that."""

    evaluation_roundings: ClassVar[int] = 1

    def undecided(self, source: Interval) -> Tensor:
        return torch.zeros_like(source.lower, dtype=torch.bool)

    def slope_range(self, lower: Tensor, upper: Tensor) -> Pair:
        return (torch.ones_like(lower),) * 2

    def slopes_near(self, lower: Tensor, upper: Tensor, point: Tensor) -> Pair:
        return self.slope_range(lower, upper)

    def offsets(self, lower: Tensor, upper: Tensor, slopes: Pair) -> Pair:
        return (torch.zeros_like(slopes[0]),) * 2


@dataclass(frozen=True, eq=False)
class Periodic(Smooth):
    """Far from 0 its inflections cannot be placed, so it is sampled. |f|, |f′| and |f″| are ≤ 1."""

    def slope_range(self, lower: Tensor, upper: Tensor) -> Pair:
        slope, reach = self.derivative((lower + upper) / 2), (upper - lower).abs() / 2
        return (slope - reach).clamp(min=-1), (slope + reach).clamp(max=1)

    def slopes_near(self, lower: Tensor, upper: Tensor, point: Tensor) -> Pair:
        return (self.chord(lower, upper),) * 2

    def offsets(self, lower: Tensor, upper: Tensor, slopes: Pair) -> Pair:
        # Between two samples h apart, f(x) − s·x is within h²/8·max|f″| of its chord.
        shares = (part / _WAVE_PARTS for part in range(1, _WAVE_PARTS))
        inner = [lower.lerp(upper, share).clamp(lower, upper) for share in shares]
        points = torch.stack([lower, *inner, upper])
        values, sag = self(points), points.diff(dim=0).abs().amax(0).square() / 7.9
        low, high = (values - slopes[0] * points).amin(0), (values - slopes[1] * points).amax(0)
        # Over many periods, |f| ≤ 1 says more.
        ends = points[::_WAVE_PARTS]
        least, most = -1 - (slopes[0] * ends).amax(0), 1 - (slopes[1] * ends).amin(0)
        return (low - sag).maximum(least), (high + sag).minimum(most)
