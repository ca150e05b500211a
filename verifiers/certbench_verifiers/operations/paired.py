"""An activation or a maximum on two copies of a layer, bounded by how far apart they are.

With d = b − a, f(b) − f(a) = s·d for a secant's slope s. So it lies above the concave function
min(s·d) and below the convex one max(s·d), over the slopes that f has, and therefore between their
chords (Paulsen et al., ReluDiff and NeuroDiff, 2020). Two maxima differ by no less than the least d
of their window, and no more than the greatest. A row's coefficients are divided as

    p·f(a) + q·f(b)  =  m·(f(b) − f(a))  +  (p + m)·f(a)  +  (q − m)·f(b),

where m is what p and q have in common with opposite signs. The rest meets f's usual lines, so a row
that concerns one copy is bounded just as it is without the other.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from certbench_verifiers.numerics.interval import Interval
from certbench_verifiers.numerics.rounding import gamma, inflation, underflow
from certbench_verifiers.operations.activation import Activation, Lines, Pair
from certbench_verifiers.operations.base import (
    Affine,
    Band,
    Nonlinear,
    Relaxation,
    Slopes,
    Take,
    dot,
    dot_roundings,
)
from certbench_verifiers.operations.maximum import Maximum, Members
from certbench_verifiers.operations.secants import secants

# The usual lines serve for a difference too where they are so much closer together, as when both
# ReLUs are settled. Being merely closer would not make up for losing its sign.
_ADVANTAGE = 1000.0


@dataclass(frozen=True, eq=False)
class Pairing(Affine):
    """Picks b and a from the sources laid end to end, and gives b, a and b − a. It has no bias.

    One node does in a pass what would take three selections and a sum.
    """

    positions: Tensor  # of b and then a, none twice
    source_sizes: tuple[int, ...]

    @property
    def fan(self) -> tuple[int, int]:
        return 2, 2

    def multiply(self, values: Sequence[Tensor], absolute: bool = False) -> Tensor:
        both = torch.cat(list(values), -1)[..., self.positions]
        second, first = both.chunk(2, -1)
        return torch.cat([both, second + first if absolute else second - first], -1)

    @cached_property
    def _origins(self) -> Tensor:
        """For each value of the sources, its place among b and a, or just past them."""
        count = len(self.positions)
        origins = self.positions.new_full((sum(self.source_sizes),), count)
        return origins.index_put_((self.positions,), torch.arange(count).to(origins))

    def transpose(self, coefficients: Tensor) -> Sequence[Tensor]:
        second, first, apart = coefficients.chunk(3, -1)
        pool = torch.cat([second + apart, first - apart, torch.zeros_like(apart[..., :1])], -1)
        parts = self._origins.split(list(self.source_sizes))
        return [pool.gather(-1, part.expand(*pool.shape[:-1], -1)) for part in parts]


@dataclass(frozen=True, eq=False)
class Paired(Nonlinear):
    """From b, a and b − a, laid end to end, to f(b) and f(a)."""

    function: Activation | Maximum  # of b and a together; each window is a run of values

    def to(self, dtype: torch.dtype, device: str | torch.device) -> Self:
        return replace(self, function=self.function.to(dtype, device))

    def __call__(self, *values: Tensor) -> Tensor:
        return self.function(_thirds(values[0])[0])

    def interval(self, source: Interval) -> Interval:
        return self.function.interval(_parts(source)[0])

    def undecided(self, source: Interval) -> Tensor:
        marks = self.function.undecided(_parts(source)[0])
        apart = torch.logical_or(*marks.chunk(2, -1)) | isinstance(self.function, Maximum)
        return torch.cat([marks, apart], -1)

    def relax(self, source: Interval, error: Tensor, slopes: Slopes, terms: int) -> PairedLines:
        (both, apart), function, dtype = _parts(source), self.function, error.dtype
        terms += 4  # `substitute` adds up that many more
        usual = function.relax(both, torch.zeros_like(both.lower), slopes, terms)
        if isinstance(usual, Members):
            shape = len(error), usual.shortfall.shape[-1] // 2, -1
            low, high = apart.lower.reshape(shape).amin(2), apart.upper.reshape(shape).amax(2)
            below = above = slack = middle = torch.zeros_like(low)
            usual_gaps = usual.shortfall
        else:
            assert isinstance(function, Activation)
            assert isinstance(usual, Lines)
            below, above, low, high, slack = _chords(function, both, apart, terms)
            middle = apart.centre
            usual_gaps = (usual.upper_slope - usual.lower_slope) * both.centre[:, None]
            usual_gaps = usual_gaps + usual.upper_offset - usual.lower_offset

        # Offsets and payments are summed in a long dot product.
        steps = dot_roundings(error.shape[-1], dtype) + terms + 16
        spare = inflation(2 * steps, dtype)
        slack = spare * (slack + gamma(steps, dtype) * low.abs().maximum(high.abs()))
        slack = slack + underflow(dtype) * (1 + source.peak)
        low, high = low - slack, high + slack
        gap = (above - below) * middle + (high - low)
        usual_gap = torch.add(*usual_gaps[:, 0].chunk(2, -1))
        is_used = gap.isfinite() & ~(_ADVANTAGE * usual_gap < gap)
        parts = [part.where(is_used, 0.0) for part in (below, low, above, high, gap)]
        # Each of p + m and q − m is rounded once.
        parts += [spare * gamma(2, dtype) * function.interval(both).magnitude, spare * error]
        return PairedLines(usual, is_used[:, None], *(part[:, None] for part in parts))


def _chords(activation: Activation, both: Interval, apart: Interval, terms: int) -> list[Tensor]:
    """The slopes and the offsets of two lines in b − a around f(b) − f(a), and their error."""
    hull = Interval(
        torch.minimum(*both.lower.chunk(2, -1)), torch.maximum(*both.upper.chunk(2, -1))
    )
    rates, ends = secants(activation, hull), torch.stack([apart.lower, apart.upper])
    changes = torch.stack([rates.lower * ends, rates.upper * ends])
    heights = torch.stack([changes.amin(0), changes.amax(0)], 1)  # ends × sides × …
    # The slopes may be rounded, as the offsets are fitted to them as they are stored.
    slopes = (heights[1] - heights[0]) / (ends[1] - ends[0]).clamp(min=underflow(ends.dtype))
    slopes = slopes.clamp(rates.lower, rates.upper)
    offsets = heights - slopes * ends[:, None]
    error = 2 * gamma(terms + 8, ends.dtype) * rates.magnitude * apart.magnitude
    if activation.runtime_error:
        error = error + 2 * activation.deviation(hull)
    return [*slopes, offsets[:, 0].amin(0), offsets[:, 1].amax(0), error]


@dataclass(frozen=True, eq=False)
class PairedLines(Relaxation):
    usual: Relaxation  # of f(b) and f(a)
    is_used: Tensor  # whether a difference has lines of its own, which follow
    lower_slope: Tensor
    lower_offset: Tensor
    upper_slope: Tensor
    upper_offset: Tensor
    gap: Tensor  # between those, in the middle
    division_error: Tensor  # for each result
    source_error: Tensor

    def apart(self) -> PairedLines:
        """With the usual lines alone."""
        return replace(self, is_used=torch.zeros_like(self.is_used))

    def _divided(self, coefficients: Tensor) -> Pair:
        """The coefficients on f(b) and f(a), and those on their difference."""
        second, first = coefficients.chunk(2, -1)
        shared = second.clamp((-first).clamp(max=0), (-first).clamp(min=0)) * self.is_used
        return torch.cat([second - shared, first + shared], -1), shared

    def _by_member(self, values: Tensor) -> Tensor:
        """For each value of a window, the window's. A maximum's slopes are zero."""
        width = self.source_error.shape[-1] // 3 // values.shape[-1]
        return values if width == 1 else values.repeat_interleave(width, -1)

    def substitute(self, coefficients: Tensor) -> Pair:
        rest, shared = self._divided(coefficients)
        on_values, offset = self.usual.substitute(rest)
        positive, negative = shared.clamp(min=0), shared.clamp(max=0)
        on_differences = positive * self.lower_slope + negative * self.upper_slope
        result = torch.cat([on_values, self._by_member(on_differences)], -1)
        offset = offset + dot(positive, self.lower_offset) + dot(negative, self.upper_offset)
        offset = offset - dot(rest.abs(), self.division_error)
        return result, offset - dot(result.abs(), self.source_error)

    def loss(self, coefficients: Tensor) -> Tensor:
        # A difference's lines close in as it narrows, and as either value does.
        rest, shared = self._divided(coefficients)
        share = self._by_member(shared.abs() * self.gap / 6)
        return torch.cat([self.usual.loss(rest) + share.repeat(1, 1, 2), share], -1)

    def carry(self, changes: Tensor) -> Tensor:
        return self.usual.carry(_thirds(changes)[0])

    def band(self) -> Band:
        band = self.usual.band()
        members = torch.arange(band.slope.shape[-1], device=band.slope.device)
        return replace(band, member=members.expand_as(band.slope)) if band.member is None else band

    def at(self, take: Take) -> Relaxation:
        return replace(super().at(take), usual=self.usual.at(take))  # type: ignore[type-var]


def _thirds(values: Tensor) -> tuple[Tensor, ...]:
    """The first two, and the last."""
    return tuple(values.split(2 * values.shape[-1] // 3, -1))


def _parts(source: Interval) -> list[Interval]:
    return list(map(Interval, _thirds(source.lower), _thirds(source.upper)))
