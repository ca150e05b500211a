"""Pixel bounds from one linear transformer for each operation: position, interpolation, shading."""

import torch
from torch import Tensor

from certbench.sdk import Renderer
from certbench_verifiers.bounds.regions import Planes
from certbench_verifiers.geometry.arithmetic import MATHS, SLACK, Linear, Span
from certbench_verifiers.geometry.canvas import LOOK_UP_SLACK, Canvas, Limits
from certbench_verifiers.numerics.interval import Interval
from certbench_verifiers.numerics.rounding import step_up


def half_widths(boxes: Interval) -> Tensor:
    """With these, centre + half-width·t covers a box of parameters as t ranges over [−1, 1]."""
    reach = torch.maximum(boxes.upper - boxes.centre, boxes.centre - boxes.lower)
    return reach.where(reach == 0, step_up(reach))


class PixelEnclosure(Renderer):
    """Renders boxes of parameters, before noise. A position is a Linear, boxes × 1 × pixels.

    A value is a Linear and limits, boxes × channels × pixels, each of which may be the tighter.
    """

    unshaded: Limits  # of the interpolated values, once they have been rendered

    def __init__(self, canvas: Canvas, boxes: Interval) -> None:
        centres, widths = boxes.centre[..., None, None], half_widths(boxes)[..., None, None]
        zero, axes = centres.new_zeros(()), range(centres.shape[1])
        parameters = [Linear(centres[:, i], {i: widths[:, i]}, zero) for i in axes]
        x, y = (Linear(axis.expand(len(centres), 1, -1), {}, zero) for axis in (canvas.x, canvas.y))
        super().__init__(canvas.question, MATHS, x, y, parameters, canvas.enclose)

    def shade(self, value: tuple[Linear, Limits]) -> tuple[Linear, Limits]:
        linear, self.unshaded = value
        spans = [Span(parameter.centre, parameter.radius) for parameter in self.parameters]
        low, high = self.question.shade(Span.between(*self.unshaded), spans).limits()
        linear = super().shade(linear)
        lower, upper = linear.limits()
        return linear, (lower.fmax(low), upper.fmin(high))

    def clip(self, value: tuple[Linear, Limits]) -> tuple[Linear, Limits]:
        if self.question.is_shaded:
            return _clipped(*value), value[1]
        self.unshaded = value[1]  # in [0, 1] already
        return value

    def planes(self) -> Planes:
        """Parallel planes around each pixel, for each box."""
        value, limits = self.render()
        zero = torch.zeros_like(value.centre)
        slopes = (value.slopes.get(axis, zero) + zero for axis in range(len(self.parameters)))
        middle = torch.stack([value.centre, *slopes], 1).flatten(2)
        spread = torch.zeros_like(middle)
        spread[:, 0] = (value.error + zero).flatten(1)
        hull = Interval.computed(limits[0].flatten(1), limits[1].flatten(1))
        return Planes(Interval(hull.lower.clamp(0, 1), hull.upper.clamp(0, 1)), middle, spread)


def pixel_planes(canvas: Canvas, boxes: Interval) -> Planes:
    return PixelEnclosure(canvas, boxes).planes()


def _clipped(value: Linear, limits: Limits) -> Linear:
    """clip(v) less its chord is linear between the ends and the kinks, so is extreme there."""
    lower, upper = limits
    slope = ((upper.clamp(0, 1) - lower.clamp(0, 1)) / (upper - lower)).nan_to_num().clamp(0, 1)
    kinks = (torch.full_like(lower, kink).clamp(lower, upper) for kink in (0, 1))
    points = torch.stack([lower, *kinks, upper])
    rest = points.clamp(0, 1) - slope * (points - value.centre)
    low, high = rest.amin(0), rest.amax(0)
    slack = LOOK_UP_SLACK + SLACK * value.magnitude
    return value.along((low + high) / 2, slope, (high - low) / 2 + slack)


def noisy_hull(hull: Interval, noise: float) -> Interval:
    if not noise:
        return hull
    reach = noise + LOOK_UP_SLACK
    return Interval((hull.lower - reach).clamp(min=0), (hull.upper + reach).clamp(max=1))


def with_noise(planes: Planes, noise: float) -> Planes:
    """Clipping pixel + noise can only bring it nearer the pixel, which is in [0, 1] itself."""
    if not noise:
        return planes
    # A pixel near black or white has less room on that side.
    hull = planes.hull
    darker, brighter = hull.upper.clamp(max=noise), (1 - hull.lower).clamp(max=noise)
    middle, spread = planes.middle.clone(), planes.spread.clone()
    middle[:, 0] += (brighter - darker) / 2
    spread[:, 0] += (
        (brighter + darker) / 2 + LOOK_UP_SLACK + SLACK * (middle[:, 0].abs() + spread[:, 0].abs())
    )
    return Planes(noisy_hull(hull, noise), middle, spread)
