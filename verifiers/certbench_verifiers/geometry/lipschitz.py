"""DeepG's second step: a proved bound on how far each plane crosses its pixel."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from certbench.sdk import Deadline, Renderer
from certbench_verifiers.geometry.arithmetic import MATHS, SLACK, Jet, Span
from certbench_verifiers.geometry.canvas import LOOK_UP_SLACK, Canvas
from certbench_verifiers.numerics.batches import BatchSizes

# A function with more open boxes, as along a ridge, keeps the bound that it has: sound, but it may
# be further from the maximum than the tolerance.
_MOST_BOXES, _MOST_ROUNDS = 512, 200
_EDGE = 1e-7  # how far past black or white still counts as unclipped; each bound pays for it
_LEAST_RADIUS = 2.0**-30  # of a box that is still halved, which keeps its halves exact
_LEVEL_SHARE = 1 / 32  # of the tolerance, for a function that stands for many pixels


@dataclass(frozen=True, eq=False)
class Crossings:
    """Each is the function sign·(plane·(1, t) − pixel(centre + half_width·t)) on [−1, 1]ᵏ.

    The last axis of every tensor runs over them.
    """

    plane: Tensor
    sign: Tensor
    centre: Tensor
    half_width: Tensor
    channel: Tensor
    x: Tensor
    y: Tensor
    level: Tensor  # NaN, or what the interpolated value stays within 4·LOOK_UP_SLACK of

    def __getitem__(self, chosen: Tensor) -> Crossings:
        return Crossings(*(part.index_select(-1, chosen) for part in vars(self).values()))


def greatest(canvas: Canvas, crossings: Crossings, tolerance: float, deadline: Deadline) -> Tensor:
    """An upper bound on each function, by branch and bound, within the tolerance of its maximum."""
    owners = torch.arange(len(crossings.sign), device=crossings.sign.device)
    middle, radius = torch.zeros_like(crossings.centre), torch.ones_like(crossings.centre)
    # Each plane touches a sample, so every maximum is at least about zero.
    reached, proved = torch.zeros_like(crossings.sign), torch.full_like(crossings.sign, -math.inf)
    # A function without a spatial part is quick to settle, and stands for many pixels.
    tolerances = torch.where(crossings.level.isnan(), tolerance, _LEVEL_SHARE * tolerance)
    chunk = BatchSizes(owners.device).lipschitz_boxes()
    for rounds in range(_MOST_ROUNDS + 1):
        parts = [
            _bound(canvas, crossings[owner], *box)
            for owner, *box in zip(
                owners.split(chunk), middle.split(chunk, 1), radius.split(chunk, 1), strict=True
            )
        ]
        value, bound, slope, doubt = (torch.cat(part, -1) for part in zip(*parts, strict=True))
        reached.scatter_reduce_(0, owners, value.nan_to_num(0.0, 0.0), "amax")
        is_open = (bound > (reached + tolerances)[owners]) & (radius.amax(0) > _LEAST_RADIUS)
        is_open &= (owners[is_open].bincount(minlength=len(proved)) <= _MOST_BOXES)[owners]
        if rounds == _MOST_ROUNDS or deadline.expired:
            is_open.fill_(False)
        proved.scatter_reduce_(0, owners, bound.masked_fill(is_open, -math.inf), "amax")
        kept = is_open.nonzero()[:, 0]
        if not len(kept):
            break
        owners, middle, radius, slope, doubt = (
            part.index_select(-1, kept) for part in (owners, middle, radius, slope, doubt)
        )
        owners, middle, radius = _branch(owners, middle, radius, slope, doubt)
    return proved


def _branch(
    owners: Tensor, middle: Tensor, radius: Tensor, slope: Tensor, doubt: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Go to the face where a derivative has one sign. Halve the box unless that gains enough."""
    change = (radius * (slope.abs() + doubt)).nan_to_num(0.0)
    monotone = slope.abs() > doubt
    middle = middle + (slope.sign() * radius).where(monotone, 0.0)
    radius, left = radius.masked_fill(monotone, 0), change.masked_fill(monotone, 0)
    score = (left + 1e-12 * radius).masked_fill(radius <= _LEAST_RADIUS, -1)
    best, axis = score.max(0, keepdim=True)
    halved = (best[0] > 0) & (2 * left.sum(0) >= change.sum(0))
    # These are multiples of powers of two, so the halves cover the box exactly.
    step = torch.zeros_like(radius).scatter_(0, axis, radius.gather(0, axis) * halved / 2)
    radius = radius - step
    second = halved.nonzero()[:, 0]
    pairs = (owners, owners), (middle - step, middle + step), (radius, radius)
    owners, middle, radius = (torch.cat([a, b.index_select(-1, second)], -1) for a, b in pairs)
    return owners, middle, radius


class _Pixels(NamedTuple):
    """Each on its own box."""

    value: Span  # at the middle
    jet: Jet  # only its derivatives are used
    lower: Tensor
    upper: Tensor


def _reach(centre: Span, jet: Jet, radius: Tensor) -> Span:
    """The mean-value form: the value at the middle, and half-widths times the gradient."""
    moves = (radius[axis] * part.magnitude for axis, part in jet.partials.items())
    return Span(centre.middle, sum(moves, start=centre.radius) * (1 + SLACK))


def _interpolated(
    canvas: Canvas,
    own: Crossings,
    radius: Tensor,
    middles: tuple[Span, Span],
    jets: tuple[Jet, Jet],
) -> _Pixels:
    (x, y), (x_jet, y_jet), moves = middles, jets, own.level.isnan()
    gradient = canvas.gradient(own.channel, _reach(x, x_jet, radius), _reach(y, y_jet, radius))
    across, down = (Span(s.middle * moves, s.radius * moves) for s in gradient)
    # The image changes by at most 1 a pixel along each axis.
    value = Span(
        canvas.value(own.channel, x.middle, y.middle).where(moves, own.level),
        x.radius + y.radius + 16 * LOOK_UP_SLACK,
    )
    jet = x_jet.chained(value, across).beside(y_jet.chained(value, down), value)
    lower, upper = _reach(value, jet, radius).limits()
    lower = lower.clamp(min=canvas.darkest - _EDGE / 4)
    return _Pixels(value, jet, lower, upper.clamp(max=canvas.brightest + _EDGE / 4))


class _Gradients(Renderer):
    """Renders each function's pixel on its box, and beside that at the box's middle."""

    def __init__(self, canvas: Canvas, own: Crossings, middle: Tensor, radius: Tensor) -> None:
        self._radius = radius
        position, zero = torch.addcmul(own.centre, own.half_width, middle), middle.new_zeros(())
        doubt = SLACK * (own.centre.abs() + own.half_width)
        self._points = [Span(*pair) for pair in zip(position, doubt, strict=True)]
        jets = [
            Jet(Span(position[axis], doubt[axis] + width * radius[axis]), {axis: Span(width, zero)})
            for axis, width in enumerate(own.half_width)
        ]
        x, y = Jet(Span(own.x, zero), {}), Jet(Span(own.y, zero), {})
        # A bound method here would make a cycle, and keep every tensor until a collection.
        interpolate = partial(_interpolated, canvas, own, radius)
        super().__init__(canvas.question, MATHS, x, y, jets, interpolate)

    def locate(self) -> tuple[tuple[Span, Span], tuple[Jet, Jet]]:
        middles = self.question.source(MATHS, self.x.value, self.y.value, self._points)
        return middles, super().locate()

    def shade(self, pixels: _Pixels) -> _Pixels:
        jet = super().shade(Jet(Span.between(pixels.lower, pixels.upper), pixels.jet.partials))
        value = self.question.shade(pixels.value, self._points)
        (lower, upper), (low, high) = jet.value.limits(), _reach(value, jet, self._radius).limits()
        return _Pixels(value, jet, lower.fmax(low), upper.fmin(high))

    def clip(self, pixels: _Pixels) -> _Pixels:
        if not self.question.is_shaded:  # in [0, 1] already
            return pixels
        value, jet, lower, upper = pixels
        # Clipping has slope 1 inside [0, 1], 0 outside, and anything between across an end. An
        # end that is crossed by less than `_EDGE` is ignored, and paid for here and at the middle.
        least = (lower >= -_EDGE) & (upper <= 1 + _EDGE)
        most = ~((upper <= _EDGE) | (lower >= 1 - _EDGE))
        value = Span(value.middle.clamp(0, 1), value.radius + 2 * _EDGE)
        jet = jet.chained(value, Span((least & most) / 2 + most / 2, (most & ~least) / 2))
        return _Pixels(value, jet, lower, upper)


def _bound(
    canvas: Canvas, own: Crossings, middle: Tensor, radius: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The value at each box's middle, a bound on the box, and the gradient's middle and radius.

    The boxes and the gradient are k × functions.
    """
    value, jet, lower, upper = _Gradients(canvas, own, middle, radius).render()
    zero = middle.new_zeros(())
    partials = [jet.partials.get(axis, Span(zero, zero)) for axis in range(len(middle))]
    slope = own.plane[1:] - torch.stack([part.middle.expand_as(own.x) for part in partials])
    spread = torch.stack([part.radius.expand_as(own.x) for part in partials])
    height = own.plane[0] + (own.plane[1:] * middle).sum(0)
    crossing = own.sign * (height - value.middle)
    rise = (radius * (slope.abs() + spread)).sum(0)
    # Where a pixel saturates, its range says more than its gradient does.
    nearest = torch.where(own.sign > 0, lower, upper).clamp(0, 1)
    by_range = own.sign * (height - nearest) + (radius * own.plane[1:].abs()).sum(0)
    slack = value.radius + SLACK * (1 + rise + own.plane.abs().sum(0))
    # Each drop to a face relied on the gradient too, and so ignored as much as this box does.
    slack = slack * (1 + len(middle))
    bound = ((crossing + rise).fmin(by_range) + slack).nan_to_num(math.inf, math.inf, math.inf)
    return crossing, bound, own.sign * slope, spread * (1 + SLACK)
