"""Products of two nodes, value by value or as matrices, between McCormick's planes.

Write a factor's value as a = c + r·α, with c and r its interval's centre and radius and |α| ≤ 1,
and the other's likewise with β. All of a·b is linear but r·r′·α·β. As (1 ± α)·(1 ± β) ≥ 0,

    t·(α + β) − 1  ≤  α·β  ≤  t′·(β − α) + 1    for any t and t′ in [−1, 1].

At ±1 these are McCormick's (1976), and at 0 they are parallel. Each value of either factor has a
*tilt* in [−1, 1], and a term whose values have the tilts s and s′ takes t = (s + s′) / 2 and
t′ = (s − s′) / 2. So a matrix product's planes take four matrix products, and no more memory than
its factors. The best tilt is about the sign of α where the bound is least.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor

from certbench_verifiers.numerics.interval import Interval
from certbench_verifiers.numerics.rounding import gamma, inflation, underflow
from certbench_verifiers.operations.activation import Activation, Enclosure, Lines, Pair
from certbench_verifiers.operations.base import Operation, Slopes, Take, dot, dot_roundings

_Shape = tuple[int, int, int]


@dataclass(frozen=True, eq=False)
class Product(Operation):
    """count × n × k and count × k × m values give count × n × m. Each source is a `Factor`."""

    left_shape: _Shape
    right_shape: _Shape
    limit: float = math.inf

    @property
    def _shape(self) -> _Shape:
        return *self.left_shape[:2], self.right_shape[2]

    def _contract(self, axes: str, one: Tensor, other: Tensor, *shapes: _Shape) -> Tensor:
        if self._shape[1:] == (1, 1) and self.left_shape[2] == 1:
            return one * other
        pair = one.unflatten(-1, shapes[0]), other.unflatten(-1, shapes[1])
        return torch.einsum(axes, *pair).flatten(-3)

    def __call__(self, *values: Tensor) -> Tensor:
        left, right = values
        return self._contract(
            "...cnk,...ckm->...cnm", left, right, self.left_shape, self.right_shape
        )

    def onto_left(self, coefficients: Tensor, right: Tensor) -> Tensor:
        """The coefficients on the left factor, were the right one fixed at these values."""
        return self._contract(
            "...cnm,...ckm->...cnk", coefficients, right, self._shape, self.right_shape
        )

    def onto_right(self, coefficients: Tensor, left: Tensor) -> Tensor:
        return self._contract(
            "...cnm,...cnk->...ckm", coefficients, left, self._shape, self.left_shape
        )

    def interval(self, left: Interval, right: Interval) -> Interval:
        dtype, length = left.lower.dtype, self.left_shape[2]
        unit, floor = inflation(length, dtype) * gamma(4 * length + 24, dtype), underflow(dtype)
        if length == 1:  # each end is rounded by itself, so a small one keeps its sign
            pairs = [(a, b) for a in (left.lower, left.upper) for b in (right.lower, right.upper)]
            corners = torch.stack([self(*pair) for pair in pairs])
            lower, upper = corners.amin(0), corners.amax(0)
            low, high = (unit * end.detach().abs() + floor for end in (lower, upper))
            ends = Interval.computed(lower - low, upper + high)
            return Interval(ends.lower.clamp(min=-self.limit), ends.upper.clamp(max=self.limit))
        # Rump, Fast interval matrix multiplication, 2012. It is exact unless both span zero.
        a, b = (part.centre.clamp(-part.radius, part.radius) for part in (left, right))
        centre = self(left.centre, right.centre) + self(a, b)
        reach = self(*(part.centre.abs() + part.radius for part in (left, right)))
        radius = reach - self(left.centre.abs(), right.centre.abs()) - self(a.abs(), b.abs())
        radius = radius + (2 * unit * reach.detach() + _lost_to_underflow(left, right))
        return Interval.computed(centre - radius, centre + radius)

    def relax(self, left: Interval, right: Interval, terms: int) -> McCormick:
        dtype, sizes = left.lower.dtype, (left.lower.shape[-1], right.lower.shape[-1])
        middle = self(left.centre, right.centre)
        # The coefficients, the middle and the float64 sums each err relative to this.
        steps = max(*self.left_shape[1:], self.right_shape[2]) + 16
        unit = gamma(steps, dtype) + gamma(max(sizes), torch.float64)
        error = 8 * unit * self(left.magnitude, right.magnitude)
        # The offset is far smaller. It is a long sum, and takes part in `terms` more.
        steps += dot_roundings(middle.shape[-1], dtype) + terms
        spread = self(left.radius, right.magnitude) + self(left.magnitude, right.radius)
        error = error + 2 * gamma(steps, dtype) * (middle.abs() + 2 * spread).detach()
        error = inflation(steps, dtype) * (error + _lost_to_underflow(left, right))
        return McCormick(
            self,
            left.centre[:, None],
            left.radius[:, None],
            right.centre[:, None],
            right.radius[:, None],
            middle[:, None],
            (self(left.radius, right.radius) + error)[:, None],
            error[:, None],
        )


def _lost_to_underflow(left: Interval, right: Interval) -> Tensor:
    """A centre or a radius that underflows is lost, and would have met the other factor."""
    return underflow(left.lower.dtype) * (1 + left.peak + right.peak)


@dataclass(frozen=True, eq=False)
class McCormick:
    """A product on one batch of regions. Each tensor is regions × (1 or rows) × values."""

    product: Product
    left_centre: Tensor
    left_radius: Tensor
    right_centre: Tensor
    right_radius: Tensor
    middle: Tensor  # the product of the centres
    gap: Tensor  # from the tangent plane there to each of the parallel planes
    error: Tensor  # the part of the gap that pays for rounding
    tilts: Pair | None = None

    def tilted(self, left: Tensor, right: Tensor) -> McCormick:
        """Any tilts are sound."""
        return replace(self, tilts=(left.clamp(-1, 1), right.clamp(-1, 1)))

    def at(self, take: Take) -> McCormick:
        parts = {name: take(part) for name, part in vars(self).items() if isinstance(part, Tensor)}
        return replace(self, **parts)  # type: ignore[arg-type]

    def tensions(self, coefficients: Tensor) -> Pair:
        """What a unit of each value's radius costs each row, for either factor."""
        size = coefficients.abs()
        on_left = self.product.onto_left(size, self.right_radius)
        return on_left, self.product.onto_right(size, self.left_radius)

    def substitute(self, coefficients: Tensor) -> tuple[Pair, Tensor]:
        """A′, A″ and c such that A·y ≥ A′·left + A″·right + c, rounding included."""
        product, lost = self.product, dot(coefficients.abs(), self.gap)
        if self.tilts is None:
            on_left = product.onto_left(coefficients, self.right_centre)
            on_right = product.onto_right(coefficients, self.left_centre)
            return (on_left, on_right), -dot(coefficients, self.middle) - lost
        left = self.left_centre.addcmul(self.left_radius, self.tilts[0], value=0.5)
        right = self.right_centre.addcmul(self.right_radius, self.tilts[1], value=0.5)
        tensions = self.tensions(coefficients)
        on_left = product.onto_left(coefficients, right)
        on_left = on_left.addcmul(self.tilts[0], tensions[0], value=0.5)
        on_right = product.onto_right(coefficients, left)
        on_right = on_right.addcmul(self.tilts[1], tensions[1], value=0.5)
        pairs = (on_left, self.left_centre), (on_right, self.right_centre)
        first, second = (dot(part.double(), centre.double()) for part, centre in pairs)
        at_centre = (first + second).to(lost.dtype)
        return (on_left, on_right), dot(coefficients, self.middle) - at_centre - lost

    def carry(self, left: Tensor, right: Tensor) -> Tensor:
        """How the tangent plane at the centre moves, for each row of changes to the factors."""
        return self.product(left, self.right_centre) + self.product(self.left_centre, right)

    def value(self, coefficients: Tensor, left: Tensor, right: Tensor) -> Tensor:
        """About where the planes that these coefficients choose are, at these factors."""
        product, side = self.product, coefficients.sign()
        left, right = left - self.left_centre, right - self.right_centre
        value = self.middle + self.carry(left, right) - side * self.gap
        if self.tilts is None:
            return value
        (first, second), radii = self.tilts, (self.left_radius, self.right_radius)
        shared = product(first * radii[0], right) + product(left, second * radii[1])
        signed = product(radii[0], second * right) + product(first * left, radii[1])
        return value + shared.addcmul(side, signed) / 2

    def tilt_gradient(self, coefficients: Tensor, left: Tensor, right: Tensor) -> Pair:
        """Twice the derivative of coefficients·`value` by each tilt."""
        left, right = left - self.left_centre, right - self.right_centre
        product, tensions = self.product, self.tensions(coefficients)
        return (
            (left * tensions[0]).addcmul(self.left_radius, product.onto_left(coefficients, right)),
            (right * tensions[1]).addcmul(
                self.right_radius, product.onto_right(coefficients, left)
            ),
        )


@dataclass(frozen=True, eq=False)
class Factor(Activation):
    """The identity, in front of a product. So factors are tightened and split as neurons are."""

    free_slopes: ClassVar[int] = 0

    def __call__(self, *values: Tensor) -> Tensor:
        return values[0]

    def interval(self, source: Interval) -> Interval:
        return source

    def undecided(self, source: Interval) -> Tensor:
        return torch.ones_like(source.lower, dtype=torch.bool)

    def slope_range(self, lower: Tensor, upper: Tensor) -> Pair:
        return (torch.ones_like(lower),) * 2

    def slopes(self, lower: Tensor, upper: Tensor, rule: Slopes) -> Pair:
        return self.slope_range(lower, upper)

    def offsets(self, lower: Tensor, upper: Tensor, slopes: Pair) -> Pair:
        return (torch.zeros_like(lower),) * 2

    def relax(self, source: Interval, error: Tensor, slopes: Slopes, terms: int) -> Lines:
        enclosure = Enclosure(self, source, error, terms)
        return _Unchanged(**vars(enclosure.lines(enclosure.slope_range)))


@dataclass(frozen=True, eq=False)
class _Unchanged(Lines):
    def substitute(self, coefficients: Tensor) -> Pair:
        return coefficients, -dot(coefficients.abs(), self.upper_offset)

    def slope_shares(self) -> Tensor:
        return self.lower_slope[None][:0]

    def tuned(self, shares: Tensor) -> Lines:
        return self
