"""Enclosures that a transformation's definition can be run on, in float64.

Every operation widens its result by `SLACK` times the size of what went into it. That is over a
hundred roundings, where the operation and a library's sine take a few dozen at most. Underflow is
far below the absolute slack that each pixel gets at the end.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from operator import methodcaller
from types import SimpleNamespace
from typing import Self

import torch
from torch import Tensor

SLACK = 2.0**-46

MATHS = SimpleNamespace(**{name: methodcaller(name) for name in ("sin", "cos", "reciprocal")})


class Arithmetic(ABC):
    """The other operand may be a plain number, which is taken to be within a few roundings."""

    @abstractmethod
    def __add__(self, other: Self | float) -> Self: ...

    @abstractmethod
    def __mul__(self, other: Self | float) -> Self: ...

    @abstractmethod
    def __neg__(self) -> Self: ...

    def __sub__(self, other: Self | float) -> Self:
        return self + -other

    def __radd__(self, other: float) -> Self:
        return self + other

    def __rsub__(self, other: float) -> Self:
        return -self + other

    def __rmul__(self, other: float) -> Self:
        return self * other


@dataclass(frozen=True, eq=False)
class Span(Arithmetic):
    """An interval, as its middle and radius."""

    middle: Tensor
    radius: Tensor

    @classmethod
    def between(cls, lower: Tensor, upper: Tensor) -> Span:
        middle, radius = (lower + upper) / 2, (upper - lower) / 2
        return cls(middle, radius + SLACK * (middle.abs() + radius))

    @cached_property
    def magnitude(self) -> Tensor:
        return self.middle.abs() + self.radius

    def limits(self) -> tuple[Tensor, Tensor]:
        reach = self.radius + SLACK * self.magnitude
        return self.middle - reach, self.middle + reach

    def __neg__(self) -> Span:
        return Span(-self.middle, self.radius)

    def __add__(self, other: Span | float) -> Span:
        if not isinstance(other, Span):
            return Span(self.middle + other, self.radius + SLACK * (self.magnitude + abs(other)))
        middle, radius = self.middle + other.middle, self.radius + other.radius
        return Span(middle, torch.add(radius, middle.abs() + radius, alpha=SLACK))

    def __mul__(self, other: Span | float) -> Span:
        if not isinstance(other, Span):
            radius = torch.add(self.radius, self.magnitude, alpha=SLACK) * abs(other)
            return Span(self.middle * other, radius)
        # |a|·s + r·(|b| + s) is the product of the magnitudes less |a·b|.
        middle = self.middle * other.middle
        return Span(
            middle,
            torch.addcmul(middle.abs().neg_(), self.magnitude, other.magnitude, value=1 + SLACK),
        )

    def _wave(self, value: Tensor, derivative: Tensor) -> Span:
        # No derivative of a sine is above 1.
        reach = (derivative.abs() + self.radius / 2) * self.radius
        return Span(value, reach + SLACK * (1 + reach))

    @cached_property
    def _waves(self) -> tuple[Tensor, Tensor]:
        return self.middle.sin(), self.middle.cos()

    def sin(self) -> Span:
        return self._wave(*self._waves)

    def cos(self) -> Span:
        return self._wave(*self._waves[::-1])

    def reciprocal(self) -> Span:
        middle = self.middle.reciprocal()
        nearest = (self.middle.abs() - self.radius - SLACK * self.magnitude).clamp(min=0)
        return Span(middle, (1 + SLACK) / nearest - middle.abs())


@dataclass(frozen=True, eq=False)
class Jet(Arithmetic):
    """A function on a box: intervals of its value and of its derivatives by each parameter."""

    value: Span
    partials: Mapping[int, Span]

    def chained(self, value: Span, derivative: Span | float) -> Jet:
        return Jet(value, {axis: partial * derivative for axis, partial in self.partials.items()})

    def __neg__(self) -> Jet:
        return Jet(-self.value, {axis: -partial for axis, partial in self.partials.items()})

    def __add__(self, other: Jet | float) -> Jet:
        if not isinstance(other, Jet):
            return Jet(self.value + other, self.partials)
        return self.beside(other, self.value + other.value)

    def beside(self, other: Jet, value: Span) -> Jet:
        """The given value, with the sum of the two jets' derivatives."""
        partials = dict(self.partials)
        for axis, partial in other.partials.items():
            partials[axis] = partials[axis] + partial if axis in partials else partial
        return Jet(value, partials)

    def __mul__(self, other: Jet | float) -> Jet:
        if not isinstance(other, Jet):
            return self.chained(self.value * other, other)
        value = self.value * other.value
        return self.chained(value, other.value).beside(other.chained(value, self.value), value)

    def sin(self) -> Jet:
        return self.chained(self.value.sin(), self.value.cos())

    def cos(self) -> Jet:
        return self.chained(self.value.cos(), -self.value.sin())

    def reciprocal(self) -> Jet:
        value = self.value.reciprocal()
        return self.chained(value, -(value * value))


@dataclass(frozen=True, eq=False)
class Linear(Arithmetic):
    """For parameters t in [−1, 1]ᵏ, a function that is within `error` of centre + Σ slopes·t."""

    centre: Tensor
    slopes: Mapping[int, Tensor]
    error: Tensor

    @cached_property
    def radius(self) -> Tensor:
        return sum((slope.abs() for slope in self.slopes.values()), start=self.error)

    @cached_property
    def magnitude(self) -> Tensor:
        return self.centre.abs() + self.radius

    def limits(self) -> tuple[Tensor, Tensor]:
        reach = self.radius + SLACK * self.magnitude
        return self.centre - reach, self.centre + reach

    def along(self, value: Tensor, slope: Tensor | float, remainder: Tensor | float) -> Linear:
        """A function of this one that is within `remainder` of value + slope·(this − centre)."""
        steepness = slope.abs() if isinstance(slope, Tensor) else abs(slope)
        size = value.abs() + steepness * self.radius + remainder
        slopes = {axis: slope * own for axis, own in self.slopes.items()}
        return Linear(value, slopes, steepness * self.error + remainder + SLACK * size)

    def __neg__(self) -> Linear:
        return Linear(-self.centre, {axis: -own for axis, own in self.slopes.items()}, self.error)

    def __add__(self, other: Linear | float) -> Linear:
        if not isinstance(other, Linear):
            error = self.error + SLACK * (self.magnitude + abs(other))
            return Linear(self.centre + other, self.slopes, error)
        slopes = dict(self.slopes)
        for axis, slope in other.slopes.items():
            slopes[axis] = slopes[axis] + slope if axis in slopes else slope
        error = self.error + other.error + SLACK * (self.magnitude + other.magnitude)
        return Linear(self.centre + other.centre, slopes, error)

    def __mul__(self, other: Linear | float) -> Linear:
        if not isinstance(other, Linear):
            return self.along(self.centre * other, other, 0.0)
        product = self.centre * other.centre
        first = self.along(product, other.centre, self.radius * other.radius)
        return first + other.along(torch.zeros_like(product), self.centre, 0.0)

    def _wave(self, value: Tensor, slope: Tensor) -> Linear:
        # The second derivative is minus the value, which moves by at most the radius.
        curvature = (value.abs() + self.radius).clamp(max=1)
        return self.along(
            value, slope, curvature * self.radius.square() / 2 + SLACK * (1 + self.radius)
        )

    def sin(self) -> Linear:
        return self._wave(self.centre.sin(), self.centre.cos())

    def cos(self) -> Linear:
        return self._wave(self.centre.cos(), -self.centre.sin())

    def reciprocal(self) -> Linear:
        # 1/(c + d) = 1/c − d/c² + d²/(c²·(c + d))
        value = self.centre.reciprocal()
        nearest = (self.centre.abs() - self.radius - SLACK * self.magnitude).clamp(min=0)
        remainder = ((self.radius * value).square() / nearest).nan_to_num(math.inf, math.inf)
        return self.along(value, -value.square(), remainder)
