"""The rows of a table at indices that vary, as in an embedding."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from certbench_verifiers.numerics.interval import Interval
from certbench_verifiers.numerics.rounding import gamma, inflation, underflow
from certbench_verifiers.operations.base import Band, Nonlinear, Relaxation, Slopes, dot

_MOST_ENTRIES = 2**21  # of a temporary that has an axis for the table's rows


@dataclass(frozen=True, eq=False)
class Lookup(Nonlinear):
    table: Tensor  # rows × width. It stays in float64, so that intervals can be cast outwards.

    def to(self, dtype: torch.dtype, device: str | torch.device) -> Self:
        return replace(self, table=self.table.to(device))

    def rows_at(self, indices: Tensor) -> Tensor:
        """… × indices × width."""
        numbers = indices.detach().double().nan_to_num(0, 0, 0).round().remainder(len(self.table))
        return torch.nn.functional.embedding(numbers.long(), self.table)

    def __call__(self, *values: Tensor) -> Tensor:
        (indices,) = values
        rows = self.rows_at(indices).to(indices.dtype)
        return (rows + 0 * indices[..., None]).flatten(-2)  # its gradient is zero, and not missing

    def rows_within(self, source: Interval, entries: int) -> Iterator[tuple[Tensor, Tensor]]:
        """The places of indices that are not fixed, and regions × places × some × width: rows in
        their reach. Between them the parts hold all such rows, and each has about as many as suit
        a caller with so many entries for each.
        """
        if not len(places := self.undecided(source).any(0).nonzero()[:, 0]):
            return
        ends, count = (source.lower, source.upper), len(self.table)
        first, last = (end.detach()[:, places, None].double().round() for end in ends)
        spans = (last - first).nan_to_num(count).clamp(0, count - 1)
        start = first.nan_to_num(0, 0, 0).remainder(count)
        size = max(1, _MOST_ENTRIES // (first.numel() * max(entries, self.table.shape[1])))
        for steps in torch.arange(int(spans.max()) + 1).to(spans).split(size):
            yield places, self.rows_at(start + steps.minimum(spans))

    def interval(self, source: Interval) -> Interval:
        lower, upper = self.rows_at(source.lower), self.rows_at(source.lower)
        for places, rows in self.rows_within(source, 1):
            lower[:, places] = lower[:, places].minimum(rows.amin(2))
            upper[:, places] = upper[:, places].maximum(rows.amax(2))
        return Interval(lower.flatten(1), upper.flatten(1)).to(source.lower.dtype)

    def undecided(self, source: Interval) -> Tensor:
        return (source.lower.round() != source.upper.round()) | source.lower.isinf()

    def relax(self, source: Interval, error: Tensor, slopes: Slopes, terms: int) -> Relaxation:
        hull = self.interval(source)
        dtype, steps = error.dtype, self.table.shape[1] + error.shape[1] + terms + 8
        # A bound casts the table, takes a dot product for each index, and adds those up.
        slack = inflation(steps + hull.lower.shape[1], dtype) * gamma(steps, dtype) * hull.magnitude
        parts = source.lower, source.upper, hull.lower, hull.upper, slack + underflow(dtype)
        return Choices(self, *(part.detach()[:, None] for part in parts))


@dataclass(frozen=True, eq=False)
class Choices(Relaxation):
    """The convex hull of the rows within each index's reach: a linear function is least at one.

    So tokens are bounded one by one, and not in all their combinations.
    """

    lookup: Lookup
    first: Tensor  # regions × 1 × indices: their limits
    last: Tensor
    lower: Tensor  # regions × 1 × results, as are the others
    upper: Tensor
    slack: Tensor

    def _least(self, coefficients: Tensor) -> Tensor:
        """Regions × rows × indices."""
        source = Interval(self.first[:, 0], self.last[:, 0])
        weights = coefficients.unflatten(2, (self.first.shape[2], -1))
        least = (weights * self.lookup.rows_at(self.first).to(weights.dtype)).sum(3)
        entries = weights.shape[:2].numel() // len(self.first)
        for places, rows in self.lookup.rows_within(source, entries):
            values = (weights[:, :, places].transpose(1, 2) @ rows.to(weights.dtype).mT).amin(3).mT
            least = least.index_copy(2, places, least[:, :, places].minimum(values))
        return least

    def substitute(self, coefficients: Tensor) -> tuple[Tensor, Tensor]:
        least = self._least(coefficients)
        return torch.zeros_like(least), least.sum(2) - dot(coefficients.abs(), self.slack)

    def loss(self, coefficients: Tensor) -> Tensor:
        return -(self._least(coefficients) + self._least(-coefficients)) / 2

    def carry(self, changes: Tensor) -> Tensor:
        shares = (changes / (self.last - self.first)).nan_to_num(0, 0, 0)
        return shares.repeat_interleave(self.lookup.table.shape[1], 2) * (self.upper - self.lower)

    def band(self) -> Band:
        low, high = (self.lower - self.slack)[:, 0], (self.upper + self.slack)[:, 0]
        return Band(torch.zeros_like(low), low, high, torch.zeros_like(low, dtype=torch.long))
