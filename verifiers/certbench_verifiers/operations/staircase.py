"""One rule that bounds any staircase, such as Floor or a comparison, from its record.

A staircase rises through whole numbers, its levels. A riser is the place where it steps up.
"""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from certbench.sdk import Elementwise
from certbench_verifiers.numerics.interval import Interval
from certbench_verifiers.numerics.rounding import step_down, step_up
from certbench_verifiers.operations.activation import Activation, Pair
from certbench_verifiers.operations.base import Slopes
from certbench_verifiers.operations.smooth import MATHS

# A steep line magnifies the rounding of its source, so slopes stop at this many times the chord's,
# and an interval narrower than this share of its distance from 0 has flat lines.
_STEEPEST, _NARROWEST = 4, 2**-12


def with_soft_gradient(signs: Tensor, value: Tensor, width: Tensor | float) -> Tensor:
    """The signs, with the gradient of z / √(1 + z²) at z = value / width."""
    plain = value.detach()
    slope = (plain / width).square_().add_(1).rsqrt_().pow_(3).div_(width)
    return signs.addcmul(value - plain, slope)


@dataclass(frozen=True, eq=False)
class Staircase(Activation):
    function: Elementwise
    # What branch and bound has assumed of the result, regions × size. At a riser, closed bounds
    # on the source cannot say which of two levels is meant.
    levels: Interval | None = None

    evaluation_roundings: ClassVar[int] = 8

    def __call__(self, *values: Tensor) -> Tensor:
        """For attacks it has the gradient of a ramp, or if it has one riser, of a soft step."""
        (value,) = values
        level: Tensor = self.function.value(MATHS, plain := value.detach())
        if not value.requires_grad:
            return level
        if self.function.range[1] > 1:
            return level + (value - plain)
        width = plain.abs().mean(-1, keepdim=True).clamp(min=1e-12) / 2
        return with_soft_gradient(level, value, width)

    def _ends(self, lower: Tensor, upper: Tensor) -> Pair:
        """The lowest level and the highest."""
        bottom, top = self(lower.detach()), self(upper.detach())
        if self.levels is None:
            return bottom, top
        least, most = self.levels.lower.view_as(bottom), self.levels.upper.view_as(top)
        return bottom.clamp(least, most), top.clamp(least, most)

    def _riser(self, level: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
        assert self.function.riser is not None
        return torch.clamp(self.function.riser(MATHS, level), lower.detach(), upper.detach())

    def interval(self, source: Interval) -> Interval:
        return Interval(*self._ends(source.lower, source.upper))

    def undecided(self, source: Interval) -> Tensor:
        return torch.ne(*self._ends(source.lower, source.upper))

    @torch.no_grad()
    def slope_range(self, lower: Tensor, upper: Tensor) -> Pair:
        bottom, top = self._ends(lower, upper)
        is_wide = upper - lower > _NARROWEST * (1 + lower.abs())
        steepest = (_STEEPEST * (top - bottom) / (upper - lower)).where(is_wide, 0).nan_to_num(0)
        return torch.zeros_like(steepest), steepest

    def slopes(self, lower: Tensor, upper: Tensor, rule: Slopes) -> Pair:
        below, above = self.slopes_near(lower, upper, (lower + upper) / 2)
        return (below.minimum(above),) * 2 if rule == Slopes.PARALLEL else (below, above)

    @torch.no_grad()
    def slopes_near(self, lower: Tensor, upper: Tensor, point: Tensor) -> Pair:
        # Each envelope has three pieces, which meet at the first riser and at the last.
        bottom, top = self._ends(lower, upper)
        first, last = self._riser(bottom + 1, lower, upper), self._riser(top, lower, upper)
        between = (top - bottom - 1) / (last - first)
        rise = (top - bottom).where(first == last, 1)
        below = between.where(point <= last, rise / (upper - last)).where(point > first, 0)
        above = between.where(point >= first, rise / (first - lower)).where(point < last, 0)
        return below.nan_to_num(0), above.nan_to_num(0)

    def chord(self, start: Tensor, end: Tensor) -> Tensor:
        return self.slopes(start, end, Slopes.PARALLEL)[0]

    def offsets(self, lower: Tensor, upper: Tensor, slopes: Pair) -> Pair:
        # No slope is negative, so along a level f(x) − s·x is least at its right end, and greatest
        # at its left. Risers are evenly spaced up to level 0 and from level 1, so four suffice.
        bottom, top = self._ends(lower, upper)
        levels = torch.stack([bottom + 1, torch.zeros_like(top), torch.ones_like(top), top])
        levels = levels.clamp(bottom + 1, top)
        risers = self._riser(levels, lower, upper)
        low = ((levels - 1).maximum(bottom) - slopes[0] * risers).amin(0)
        high = (levels - slopes[1] * risers).amax(0)
        return low.minimum(top - slopes[0] * upper), high.maximum(bottom - slopes[1] * lower)

    def cut(self, source: Interval) -> Pair:
        """Neighbouring floats on either side of the middle riser. NaN if there are none."""
        bottom, top = self._ends(source.lower, source.upper)
        level = ((bottom + top + 1) / 2).floor()
        riser = self._riser(level, source.lower, source.upper)
        before = step_down(riser).where(self(riser) >= level, riser)
        after = step_up(before)
        # With no level between theirs, each real number between them is on one or the other.
        is_cut = (bottom < top) & (self(after) - self(before) == 1)
        return before.where(is_cut, torch.nan), after.where(is_cut, torch.nan)
