"""Cuts from each box what its own linear bounds already refute (Zhou et al., Clip-and-Verify)."""

import math

from torch import Tensor

from certbench_verifiers.bounds.propagation import LinearBound
from certbench_verifiers.goals.goal import Condition
from certbench_verifiers.numerics.interval import Interval
from certbench_verifiers.numerics.rounding import step_down, step_up


def within_limits(boxes: Interval, linear: LinearBound, limits: Tensor) -> Interval:
    """Boxes × rows × axes: the part of each box on which each row may be within its limit.

    `linear` must have been minimised over boxes that contain these. For a coefficient a > 0,
    the row is then at least minimum + a·(x − lower), which passes the limit once x is more than
    (limit − minimum) / a above the lower end. Every step rounds away from the box's inside.
    """
    room = step_up(limits - linear.minimum)[..., None]
    slopes = linear.coefficients.double()
    reach = step_up(room / slopes.abs()).nan_to_num(math.inf, math.inf, 0.0)
    lower, upper = boxes.lower[:, None], boxes.upper[:, None]
    return Interval(
        step_down(upper - reach).fmax(lower).where(slopes < 0, lower),
        step_up(lower + reach).fmin(upper).where(slopes > 0, upper),
    )


def shrink(
    boxes: Interval, is_open: Tensor, linear: LinearBound, condition: Condition, cases: Tensor
) -> tuple[Interval, Tensor]:
    """The hull of where open clauses may still hold, and which those are (boxes × clauses)."""
    parts = within_limits(boxes, linear, condition.limits[cases])
    lowest = parts.lower[:, condition.clauses].amax(2)
    highest = parts.upper[:, condition.clauses].amin(2)
    is_open = is_open & ~(lowest > highest).any(2)
    closed = ~is_open[..., None]
    hull = Interval(
        lowest.masked_fill(closed, math.inf).amin(1), highest.masked_fill(closed, -math.inf).amax(1)
    )
    return hull, is_open
