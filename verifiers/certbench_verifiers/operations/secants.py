"""Bounds on how much an activation can change, for each unit that its argument does."""

import math

import torch

from certbench.sdk import functions
from certbench_verifiers.numerics.interval import Interval
from certbench_verifiers.numerics.rounding import gamma, underflow
from certbench_verifiers.operations.activation import Activation
from certbench_verifiers.operations.piecewise import Clip, Rectifier
from certbench_verifiers.operations.smooth import Periodic, Smooth, Square


def has_secants(operation: object) -> bool:
    return type(operation) in (Rectifier, Clip, Smooth, Square, Periodic)


def secants(activation: Activation, source: Interval) -> Interval:
    """Holds (f(b) − f(a)) / (b − a) for all a ≠ b in the source, but for the runtime's error."""
    lower, upper = source.lower, source.upper
    if not has_secants(activation):
        return Interval(torch.full_like(lower, -math.inf), torch.full_like(lower, math.inf))
    if isinstance(activation, Rectifier):
        return Interval(*activation.slope_range(lower, upper))
    if isinstance(activation, Clip):  # float64 holds its limits exactly
        ends = activation.slope_range(lower.double(), upper.double())
        return Interval(*(end.to(lower.dtype) for end in ends))
    assert isinstance(activation, Smooth)
    function, floor = activation.function, underflow(lower.dtype)
    # By the mean value theorem these are values of f′, which is monotone between inflections. One
    # may be a kink, so each is approached from both sides.
    bends = [point + side * floor for point in function.inflections for side in (-1, 1)]
    inner = [torch.full_like(lower, point).clamp(lower, upper) for point in bends]
    points = torch.stack([lower, *inner, upper])
    slopes, unit = (
        activation.derivative(points),
        gamma(functions.DERIVATIVE_ROUNDINGS + 8, lower.dtype),
    )
    doubt = unit * (slopes.abs() + function.derivative_error(slopes, points)) + 1024 * floor
    if function.is_wave:  # |f″| ≤ 1, and no point is further than half the width from an end
        doubt = doubt + (upper - lower) * (0.5 + unit)
    least, most = (slopes - doubt).amin(0), (slopes + doubt).amax(0)
    if function.is_wave:
        least, most = least.fmax(least.new_tensor(-1.0)), most.fmin(most.new_tensor(1.0))
    is_lost = ~activation.interval(source).magnitude.isfinite()  # as at a pole
    return Interval.computed(
        least.masked_fill(is_lost, math.nan), most.masked_fill(is_lost, math.nan)
    )
