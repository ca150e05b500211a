"""Dense layers, elementwise arithmetic, and the moving of values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from certbench_verifiers.numerics.interval import Interval
from certbench_verifiers.numerics.rounding import cast_down, cast_up, unit_roundoff
from certbench_verifiers.operations.base import Affine
from certbench_verifiers.operations.kernels import times_transposed


@dataclass(frozen=True, eq=False)
class Dense(Affine):
    """One matrix (outputs × inputs), applied to each consecutive block of the source."""

    weight: Tensor

    @property
    def fan(self) -> tuple[int, int]:
        return self.weight.shape[1], self.weight.shape[0]

    @cached_property
    def _transposed(self) -> Tensor:
        return self.weight.T.contiguous()

    @cached_property
    def _absolute(self) -> Tensor:
        return self.weight.abs()

    @property
    def _is_one_block(self) -> bool:
        return len(self.bias) == len(self.weight)

    def multiply(self, values: Sequence[Tensor], absolute: bool = False) -> Tensor:
        return _blockwise(values[0], self._absolute if absolute else self.weight)

    def transpose(self, coefficients: Tensor) -> Sequence[Tensor]:
        return (_blockwise(coefficients, self._transposed),)

    def rows(self, chosen: Tensor) -> Sequence[Tensor]:
        if self._is_one_block:
            return (torch.nn.functional.embedding(chosen, self.weight),)
        return super().rows(chosen)

    def keeping(self, rows: Tensor) -> Self:
        assert self._is_one_block
        bias, magnitude = self.bias[rows], self.bias_magnitude[rows]
        return replace(self, weight=self.weight[rows], bias=bias, bias_magnitude=magnitude)


def _blockwise(values: Tensor, matrix: Tensor) -> Tensor:
    return times_transposed(values.reshape(-1, matrix.shape[1]), matrix).view(
        *values.shape[:-1], -1
    )


@dataclass(frozen=True, eq=False)
class Blocks(Affine):
    """One matrix, applied to several sources laid end to end, with a doubt about each result.

    Every bound allows, at each input separately, for a bias that is off by one rounding of
    `bias_magnitude`. That is set, for each type, so that this rounding exceeds the doubt.
    """

    weight: Tensor
    source_sizes: tuple[int, ...]
    doubt: Tensor

    @classmethod
    def within(cls, doubt: Tensor, weight: Tensor, bias: Tensor, sizes: tuple[int, ...]) -> Self:
        return cls(bias, bias.abs(), 1, weight, sizes, doubt).to(bias.dtype, bias.device)

    def to(self, dtype: torch.dtype, device: str | torch.device) -> Self:
        magnitude = self.bias.abs() + 2 * self.doubt / unit_roundoff(dtype)
        return Affine.to(replace(self, bias_magnitude=magnitude), dtype, device)

    @cached_property
    def fan(self) -> tuple[int, int]:
        return int(self.weight.count_nonzero(1).max()), int(self.weight.count_nonzero(0).max())

    @cached_property
    def _blocks(self) -> list[Tensor]:
        return [block.contiguous() for block in self.weight.split(list(self.source_sizes), 1)]

    def multiply(self, values: Sequence[Tensor], absolute: bool = False) -> Tensor:
        joined = values[0] if len(values) == 1 else torch.cat(list(values), -1)
        return joined @ (self.weight.abs() if absolute else self.weight).T

    def transpose(self, coefficients: Tensor) -> Sequence[Tensor]:
        return [coefficients @ block for block in self._blocks]

    def rows(self, chosen: Tensor) -> Sequence[Tensor]:
        return [torch.nn.functional.embedding(chosen, block) for block in self._blocks]

    def keeping(self, rows: Tensor) -> Self:
        return self.within(self.doubt[rows], self.weight[rows], self.bias[rows], self.source_sizes)


@dataclass(frozen=True, eq=False)
class Scale(Affine):
    """Each value times its own factor."""

    factor: Tensor

    @property
    def fan(self) -> tuple[int, int]:
        return 1, 1

    def multiply(self, values: Sequence[Tensor], absolute: bool = False) -> Tensor:
        return values[0] * (self.factor.abs() if absolute else self.factor)

    def transpose(self, coefficients: Tensor) -> Sequence[Tensor]:
        return (coefficients * self.factor,)


@dataclass(frozen=True, eq=False)
class Sum(Affine):
    """The sum or the difference of two sources."""

    subtract: bool

    @property
    def fan(self) -> tuple[int, int]:
        return 2, 1

    def multiply(self, values: Sequence[Tensor], absolute: bool = False) -> Tensor:
        left, right = values
        return left - right if self.subtract and not absolute else left + right

    def transpose(self, coefficients: Tensor) -> Sequence[Tensor]:
        return coefficients, -coefficients if self.subtract else coefficients

    def propagate(self, sources: Sequence[Interval], terms: int) -> tuple[Interval, Tensor]:
        # Equal points differ by exactly zero, which lets a comparison decide that they are equal.
        (left, right), (interval, error) = sources, super().propagate(sources, terms)
        if self.subtract:
            is_zero = (left.lower == right.upper) & (left.upper == right.lower)
            is_zero &= left.lower.isfinite() & (self.bias_magnitude == 0)
            ends = (end.masked_fill(is_zero, 0) for end in (interval.lower, interval.upper))
            interval = Interval(*ends)
        return interval, error


@dataclass(frozen=True, eq=False)
class Select(Affine):
    """Picks from the sources laid end to end, and the zero just past them."""

    positions: Tensor
    source_sizes: tuple[int, ...]
    bias_limits: tuple[Tensor, Tensor]  # the true bias lies between; never cast to nearest

    @cached_property
    def fan(self) -> tuple[int, int]:
        picked = self.positions[self.positions < sum(self.source_sizes)]
        return 1, int(picked.bincount(minlength=1).max())

    def to(self, dtype: torch.dtype, device: str | torch.device) -> Self:
        lower, upper = (limit.to(device) for limit in self.bias_limits)
        limits = cast_down(lower, dtype), cast_up(upper, dtype)
        return replace(super().to(dtype, device), bias_limits=limits)

    def multiply(self, values: Sequence[Tensor], absolute: bool = False) -> Tensor:
        zero = values[0].new_zeros(*values[0].shape[:-1], 1)
        pool = torch.cat([*values, zero], -1)
        return pool.gather(-1, self.positions.expand(*pool.shape[:-1], -1))

    def transpose(self, coefficients: Tensor) -> Sequence[Tensor]:
        pool = coefficients.new_zeros(*coefficients.shape[:-1], sum(self.source_sizes) + 1)
        pool.scatter_add_(-1, self.positions.expand_as(coefficients), coefficients)
        return pool.split([*self.source_sizes, 1], -1)[:-1]

    def propagate(self, sources: Sequence[Interval], terms: int) -> tuple[Interval, Tensor]:
        # Moving values rounds nothing, so a bound such as a ReLU's zero stays exact.
        lower = self.multiply([source.lower for source in sources]) + self.bias_limits[0]
        upper = self.multiply([source.upper for source in sources]) + self.bias_limits[1]
        return Interval(lower, upper), super().propagate(sources, terms)[1]
