"""The two kinds of operation, and what the engine asks of each.

Values are regions × size. Coefficients are regions × rows × size: each row is a linear function
of a node's values, which the engine bounds from below by substituting one operation at a time.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from enum import StrEnum
from typing import Self

import torch
from torch import Tensor

from certbench_verifiers.bounds.interval import Interval
from certbench_verifiers.bounds.rounding import gamma, inflation, underflow


class Slopes(StrEnum):
    """How to choose among the lines that enclose a non-linear operation."""

    DEEPPOLY = "deeppoly"  # Singh et al., 2019
    ADAPTIVE = "adaptive"  # least area; for ReLU that is DeepPoly's choice, and CROWN's
    PARALLEL = "parallel"  # the chord's slope on both sides (Wong and Kolter, 2018)


def dot(coefficients: Tensor, values: Tensor) -> Tensor:
    """Each row times its values, which are regions × (1 or rows) × size."""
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
    """y = W·x + b, for some way of storing W.

    Folding constants rounds them. Each stored weight is within `roundings` roundings of the true
    one, and so is each bias relative to `bias_magnitude`, which bounds the terms summed into it.
    """

    bias: Tensor
    bias_magnitude: Tensor
    roundings: int

    @property
    @abstractmethod
    def fan(self) -> int:
        """The most non-zero entries in a row or column of W."""

    @abstractmethod
    def multiply(self, values: Sequence[Tensor], absolute: bool = False) -> Tensor:
        """W·x, or |W|·x."""

    @abstractmethod
    def transpose(self, coefficients: Tensor) -> Sequence[Tensor]:
        """coefficients·W, one part for each source."""

    def rows(self, chosen: Tensor) -> Sequence[Tensor]:
        """The rows of W whose numbers are given, as regions × rows."""
        return self.transpose(unit_rows(chosen, self.bias))

    def scaled(self, factor: Tensor) -> Self | None:
        """This with each row of W multiplied by its factor, if that can be stored."""
        return None

    def __call__(self, *values: Tensor) -> Tensor:
        return self.multiply(values) + self.bias

    def propagate(self, sources: Sequence[Interval], terms: int) -> tuple[Interval, Tensor]:
        """The interval of y, and a vector e that pays for rounding.

        Replacing A·y by the computed (A·W)·x + A·b errs by at most |A|·e: each new coefficient is
        a sum of `fan` products, and A·b of `size`. Either then takes part in at most `terms`
        further additions. The same e covers the interval, a sum of `fan` products as well.
        """
        dtype, size = self.bias.dtype, len(self.bias)
        # Eight more: the cast of the constants, centre and radius, and the final additions.
        steps = self.fan + self.roundings + terms + 8
        stacked = [torch.cat([source.radius, source.magnitude]) for source in sources]
        radius, reach = self.multiply(stacked, absolute=True).chunk(2)
        spare = inflation(steps + size, dtype)
        error = (spare * gamma(steps, dtype)) * reach.detach()
        error.add_(self.bias_magnitude, alpha=spare * gamma(steps + size, dtype))
        error += underflow(dtype) * sum((source.peak for source in sources), start=1)
        centre = self(*(source.centre for source in sources))
        # The centre and the radius can each err by e.
        radius = radius.add(error, alpha=2)
        return Interval.computed(centre - radius, centre + radius), error


def unit_rows(chosen: Tensor, like: Tensor) -> Tensor:
    """Rows of the identity matrix, as wide as `like`."""
    return like.new_zeros(*chosen.shape, like.shape[-1]).scatter_(-1, chosen[..., None], 1.0)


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

    def knobs(self) -> Tensor | None:
        """The free slopes, as numbers in [0, 1], shaped knobs × regions × 1 × size."""
        return None

    @property
    def knob_step(self) -> float:
        """How boldly to turn the knobs, as a share of the usual step."""
        return 1.0

    def tuned(self, knobs: Tensor) -> Relaxation:
        """The relaxation with other knobs, which may differ by row. All are sound."""
        return self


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
