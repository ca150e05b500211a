"""A small network's values as linear combinations of its units, over one box of inputs.

A unit is the constant 1, an input, or one activation of a combination of earlier units. All
arithmetic here is float64, and what it loses is added to each combination's `doubt`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from certbench_verifiers.numerics.interval import Interval
from certbench_verifiers.numerics.rounding import gamma, inflation, underflow
from certbench_verifiers.operations.activation import Activation
from certbench_verifiers.operations.base import Affine
from certbench_verifiers.operations.smooth import Square

# These only guide the choice of squares, so none of them can break a bound.
_SAMPLES = 256  # pairs of points: more give a steadier estimate, and take longer
_PAIR_DISTANCE = 1 / 32  # as a share of the box: about the size of the boxes that a search bounds
_PLAY_OF_MOVE, _PLAY_OF_SIZE = 1e-2, 1e-4  # less fits the samples better, but may be singular
_NEGLIGIBLE = 1e-14  # an eigenvalue below this share of their sum is rounding, and gets no square
# With weights and values below this, `underflow` exceeds all that their products can lose.
_LARGEST = 1e30


class TooLargeError(ArithmeticError):
    """A weight, a value or a doubt is too large, or has no bound, on the box."""


def _moderate(numbers: Tensor) -> Tensor:
    if not numbers.abs().le(_LARGEST).all():  # which a NaN fails too
        raise TooLargeError
    return numbers


@dataclass(frozen=True, eq=False)
class Combinations:
    """At every input of the box, each value is within `doubt` of weights·units."""

    weights: Tensor  # values × units
    doubt: Tensor

    def __getitem__(self, values: Tensor | slice) -> Combinations:
        return Combinations(self.weights[values], self.doubt[values])


class Units:
    """The constant, the inputs, and `room` for activations. A unit not yet made is zero."""

    def __init__(self, box: Interval, room: int) -> None:
        size = box.lower.shape[-1]
        self.operations: list[Activation | None] = [None] * (1 + size)
        room += len(self.operations)
        self._identity = torch.eye(room, dtype=torch.float64)
        self.arguments = self._exactly(torch.zeros_like(self._identity))
        self.inputs = self._exactly(self._identity[1 : 1 + size])
        self._lower, self._upper = self._identity[0].clone(), self._identity[0].clone()
        self._lower[1 : 1 + size], self._upper[1 : 1 + size] = box.lower, box.upper
        # Pairs of points close together, which show how the units move with each other.
        shape, generator = (2, _SAMPLES, room), torch.Generator().manual_seed(0)
        shares = torch.rand(shape, generator=generator, dtype=torch.float64)
        shares[1] = shares[0].lerp(shares[1], _PAIR_DISTANCE)
        self._samples = self._lower.lerp(self._upper, shares)

    @staticmethod
    def _exactly(weights: Tensor) -> Combinations:
        return Combinations(weights, torch.zeros_like(weights[:, 0]))

    @property
    def _magnitude(self) -> Tensor:
        return Interval(self._lower, self._upper).magnitude

    def _reach(self, weights: Tensor) -> Tensor:
        """Bounds the terms that each combination adds up."""
        return _moderate(weights).abs() @ _moderate(self._magnitude)

    def _doubt(self, inherited: Tensor, terms: Tensor, roundings: int) -> Tensor:
        """With what so many roundings lose of terms of this total size.

        Both come from sums and products of positive numbers, which are inflated for their own.
        """
        dtype = torch.float64
        doubt = inherited + gamma(roundings + 8, dtype) * terms + underflow(dtype)
        return _moderate(doubt * inflation(roundings + 4 * len(self._identity), dtype))

    def interval(self, values: Combinations) -> Interval:
        units = Interval(self._lower, self._upper)
        centre = values.weights @ units.centre
        radius = values.weights.abs() @ units.radius + values.doubt
        radius = self._doubt(radius, self._reach(values.weights), len(self._identity))
        return Interval(centre - radius, centre + radius)

    def through(self, operation: Affine, sources: Sequence[Combinations]) -> Combinations:
        everything = torch.arange(len(operation.bias))[None]
        matrix = _moderate(torch.cat(list(operation.rows(everything)), 2)[0])
        weights = torch.cat([source.weights for source in sources])
        doubt = torch.cat([source.doubt for source in sources])
        # The operation's own constants are off by its `roundings` of these same terms.
        terms = matrix.abs() @ (self._reach(weights) + doubt) + operation.bias_magnitude
        weights = matrix @ weights
        weights[:, 0] += operation.bias
        roundings = operation.roundings + operation.fan[0]
        return Combinations(weights, self._doubt(matrix.abs() @ doubt, terms, roundings))

    def activated(self, operation: Activation, arguments: Combinations) -> Combinations:
        """New units, except that a constant stays one."""
        interval = operation.interval(self.interval(arguments))
        new = slice(len(self.operations), len(self.operations) + len(arguments.doubt))
        self.operations += [operation] * len(arguments.doubt)
        self.arguments.weights[new], self.arguments.doubt[new] = arguments.weights, arguments.doubt
        self._lower[new], self._upper[new] = interval.lower, interval.upper
        read = arguments.weights.any(0)
        self._samples[..., new] = operation(self._samples[..., read] @ arguments.weights[:, read].T)

        varies = arguments.weights[:, 1:].any(1) & (interval.lower < interval.upper)
        weights = self._identity[new].where(varies[:, None], 0.0)
        weights[:, 0] = interval.centre.where(~varies, 0.0)
        doubt = self._doubt(interval.radius, interval.magnitude, 0)
        return Combinations(weights, doubt.where(~varies, 0.0))

    def diagonalised(self, value: Combinations) -> Combinations:
        """One sum of squares, rewritten in as many or fewer whose arguments move independently.

        Relaxing c·a² costs |c| times the square of a's range. Where squares mostly cancel, as
        those of a product of unequal factors or of a quadratic form do, the new ones cost far less.
        """
        squares = value.weights[0, 1:].nonzero()[:, 0] + 1
        if len(squares) < 2:
            return value
        assert all(isinstance(self.operations[unit], Square) for unit in squares)
        old, factors = self.arguments[squares], value.weights[0, squares]
        # The constant, then the units that the squares read. All else is zero in the form.
        is_read = old.weights.any(0)
        is_read[0] = True
        read = is_read.nonzero()[:, 0]
        form = (old.weights[:, read].T * factors) @ old.weights[:, read]
        guess, signs = self._principal_axes(form, read, len(squares))
        axes = guess.new_zeros(len(guess), len(is_read)).index_copy_(1, read, guess)
        new = self.activated(Square(), self._exactly(axes))

        # The axes are only a guess. With z the units, Σ factor·(old·z)² − Σ sign·(axis·z)² is
        # zᵀ·rest·z. Its terms in z₀ = 1 are linear and are kept, and the others become doubt.
        rest = form - (guess.T * signs) @ guess
        linear = torch.zeros_like(self._lower)
        linear[read] = rest[0] + rest[:, 0]
        linear[0] = rest[0, 0] + value.weights[0, 0]
        magnitude, reach = self._magnitude[read[1:]], self._reach(old.weights)
        dropped = magnitude @ rest[1:, 1:].abs() @ magnitude
        # An argument that is off by d has a square that is off by at most d·(2·|argument| + d).
        inherited = factors.abs() @ (old.doubt * (2 * reach + old.doubt)) + new.doubt.sum()
        terms = factors.abs() @ reach.square() + self._reach(axes).square().sum()
        terms = terms + self._reach(value.weights)
        doubt = self._doubt(value.doubt + inherited + dropped, terms, 2 * len(squares))
        return Combinations((linear + signs @ new.weights)[None], doubt)

    def _principal_axes(self, form: Tensor, read: Tensor, most: int) -> tuple[Tensor, Tensor]:
        """Rows v and signs s with Σ s·vᵀv near the form, whose v·z are uncorrelated.

        The form and the rows are over the units that are `read`.
        """
        own = form[1:, 1:].any(1).nonzero()[:, 0] + 1
        used = read[own]
        # Units that the samples never move, or only move together, are given a little play.
        moves = self._samples[1, :, used] - self._samples[0, :, used]
        play = _PLAY_OF_MOVE * moves.norm(dim=0) + _PLAY_OF_SIZE * self._magnitude[used] + 1e-30
        root = torch.linalg.qr(torch.cat([moves, play.diag()])).R
        values, vectors = torch.linalg.eigh(root @ form[own][:, own] @ root.T)
        kept = values.abs().argsort(descending=True)[:most]
        kept = kept[values[kept].abs() > _NEGLIGIBLE * values.abs().sum()]
        scaled = vectors[:, kept] * values[kept].abs().sqrt()
        axes = form.new_zeros(len(kept), len(form))
        axes[:, own] = torch.linalg.solve_triangular(root, scaled, upper=True).T
        # Measuring from within the box keeps the squares, and so their rounding, small.
        axes[:, 0] = -(axes @ torch.zeros_like(self._lower).clamp(self._lower, self._upper)[read])
        return axes, values[kept].sign()
