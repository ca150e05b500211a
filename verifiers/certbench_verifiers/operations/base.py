"""The two kinds of operation, and what the engine asks of each.

Values are regions × size. Coefficients are regions × rows × size: each row is a linear function
of a node's values, which the engine bounds from below by substituting one operation at a time.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from enum import StrEnum
from typing import Self

import torch
from torch import Tensor

from certbench_verifiers.numerics.interval import Interval
from certbench_verifiers.numerics.rounding import gamma, inflation, underflow

Take = Callable[[Tensor], Tensor]


class Slopes(StrEnum):
    """How to choose among the lines that enclose a non-linear operation."""

    DEEPPOLY = "deeppoly"  # Singh et al., 2019
    ADAPTIVE = "adaptive"  # least area; for ReLU that is DeepPoly's choice, and CROWN's
    PARALLEL = "parallel"  # the chord's slope on both sides (Wong and Kolter, 2018)


# Longer float32 sums are cut into blocks. Shorter blocks round less, and take more calls.
_LONGEST_SINGLE_SUM = 4096


def dot_roundings(length: int, dtype: torch.dtype) -> int:
    """How many roundings in a row `dot` can commit on so many values, or on fewer."""
    return min(length, _LONGEST_SINGLE_SUM + 2) if dtype == torch.float32 else length


def dot(coefficients: Tensor, values: Tensor) -> Tensor:
    """Each row times its values, which are regions × (1 or rows) × size."""
    length = values.shape[2]
    if dot_roundings(length, values.dtype) < length:
        # The blocks are added in float64, which with the cast costs under two roundings.
        block = _LONGEST_SINGLE_SUM
        parts = zip(coefficients.split(block, 2), values.split(block, 2), strict=True)
        return torch.stack([dot(*part) for part in parts]).sum(0, dtype=torch.float64).float()
    if values.shape[:2] == (1, 1):
        return coefficients @ values[0, 0]
    if values.shape[1] == 1:
        return torch.matmul(values, coefficients.mT).squeeze(1)
    return (coefficients * values).sum(-1)


@dataclass(frozen=True, eq=False)
class Operation(ABC):
    @abstractmethod
    def __call__(self, *values: Tensor) -> Tensor: ...

    def to(self, dtype: torch.dtype, device: str | torch.device) -> Self:
        tensors = {
            field.name: value.to(device, dtype if value.is_floating_point() else None)
            for field in fields(self)
            if isinstance(value := getattr(self, field.name), Tensor)
        }
        return replace(self, **tensors)


@dataclass(frozen=True, eq=False)
class Affine(Operation):
    """y = W·x + b. The sdk's `primitives` describe the fields, here and in each subclass."""

    bias: Tensor
    bias_magnitude: Tensor
    roundings: int

    @property
    @abstractmethod
    def fan(self) -> tuple[int, int]:
        """The most non-zero entries in a row of W, and in a column."""

    @abstractmethod
    def multiply(self, values: Sequence[Tensor], absolute: bool = False) -> Tensor:
        """W·x, or |W|·x."""

    @abstractmethod
    def transpose(self, coefficients: Tensor) -> Sequence[Tensor]:
        """coefficients·W, one part for each source."""

    def rows(self, chosen: Tensor) -> Sequence[Tensor]:
        """The rows of W whose numbers are given, as regions × rows."""
        return self.transpose(unit_rows(chosen, self.bias))

    def __call__(self, *values: Tensor) -> Tensor:
        return self.multiply(values) + self.bias

    def forward_slack(self, additions: int) -> float:
        """Relative to |W|·|x| + |b|, what computing y and then so many more steps can lose."""
        # Eight more: the cast of the constants, centre and radius, and the final additions.
        steps = self.fan[0] + self.roundings + additions + 8
        return inflation(steps, self.bias.dtype) * gamma(steps, self.bias.dtype)

    def backward_error(self, reach: Tensor, floor: Tensor, terms: int) -> Tensor:
        """A vector e such that replacing A·y by the computed (A·W)·x + A·b errs by at most |A|·e.

        `reach` is the computed |W|·|x|, and `floor` pays for underflow. Each new coefficient is a
        sum over a column of W, and A·b is one dot product. Either then takes part in at most
        `terms` further additions.
        """
        dtype, steps = self.bias.dtype, self.roundings + terms + 8
        length = dot_roundings(len(self.bias), dtype)
        spare = inflation(steps + length + sum(self.fan), dtype)
        error = torch.add(floor, reach.detach(), alpha=spare * gamma(steps + self.fan[1], dtype))
        return error.add_(self.bias_magnitude, alpha=spare * gamma(steps + length, dtype))

    def propagate(self, sources: Sequence[Interval], terms: int) -> tuple[Interval, Tensor]:
        """The interval of y, and its `backward_error`."""
        stacked = [torch.cat([source.radius, source.magnitude]) for source in sources]
        radius, reach = self.multiply(stacked, absolute=True).chunk(2)
        floor = underflow(reach.dtype) * torch.stack([1 + source.peak for source in sources]).sum(0)
        centre = self(*(source.centre for source in sources))
        # The centre and the radius can each err by the slack.
        radius = radius.add(reach.detach() + self.bias_magnitude, alpha=2 * self.forward_slack(0))
        radius = radius + floor
        interval = Interval.computed(centre - radius, centre + radius)
        return interval, self.backward_error(reach, floor, terms)


def unit_rows(chosen: Tensor, like: Tensor) -> Tensor:
    """Rows of the identity matrix, as wide as `like`."""
    return like.new_zeros(*chosen.shape, like.shape[-1]).scatter_(-1, chosen[..., None], 1.0)


@dataclass(frozen=True, eq=False)
class Band:
    """slope·x + low ≤ y ≤ slope·x + high, with x the source's value at `member`, or at y's place.

    Each offset has room for eight more roundings of the larger one.
    """

    slope: Tensor
    low: Tensor
    high: Tensor
    member: Tensor | None = None


class Relaxation(ABC):
    """Linear bounds on a non-linear operation, valid on one batch of regions."""

    @abstractmethod
    def substitute(self, coefficients: Tensor) -> tuple[Tensor, Tensor]:
        """A′ and c such that A·y ≥ A′·x + c, rounding included."""

    @abstractmethod
    def loss(self, coefficients: Tensor) -> Tensor:
        """An estimate of what `substitute` gives away, for each row and each value of x."""

    @abstractmethod
    def carry(self, changes: Tensor) -> Tensor:
        """An estimate of how y moves when x does, for each row of changes."""

    @abstractmethod
    def band(self) -> Band:
        """Parallel lines that enclose the operation."""

    def at(self, take: Take) -> Relaxation:
        """For substitution only: the relaxation as some groups of rows meet it."""
        tensors = {
            name: take(part) for name, part in vars(self).items() if isinstance(part, Tensor)
        }
        return replace(self, **tensors)  # type: ignore[type-var]


@dataclass(frozen=True, eq=False)
class Nonlinear(Operation):
    """An operation on one source."""

    @abstractmethod
    def interval(self, source: Interval) -> Interval: ...

    @abstractmethod
    def undecided(self, source: Interval) -> Tensor:
        """Marks the values of the source whose bounds are worth tightening."""

    @abstractmethod
    def relax(self, source: Interval, error: Tensor, slopes: Slopes, terms: int) -> Relaxation:
        """Enclose the operation, and also pay |A′|·error on the source's behalf."""
