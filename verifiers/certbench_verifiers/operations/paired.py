"""An activation on two copies of a layer, bounded by how far apart they are.

With d = b − a, f(b) − f(a) = s·d for a secant's slope s. So it lies above the concave function
min(s·d) and below the convex one max(s·d), over the slopes that f has, and therefore between their
chords (Paulsen et al., ReluDiff and NeuroDiff, 2020). A row's coefficients are divided as

    p·f(a) + q·f(b)  =  m·(f(b) − f(a))  +  (p + m)·f(a)  +  (q − m)·f(b),

where m is what p and q have in common with opposite signs. The rest meets f's usual lines, so a row
that concerns one copy is bounded just as it is without the other.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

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
from certbench_verifiers.operations.secants import secants

# The usual lines serve for a difference too where they are so much closer together. Being merely
# closer would not make up for losing its sign.
_ADVANTAGE = 8.0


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

    activation: Activation

    def __call__(self, *values: Tensor) -> Tensor:
        return self.activation(_thirds(values[0])[0])

    def interval(self, source: Interval) -> Interval:
        return self.activation.interval(_parts(source)[0])

    def undecided(self, source: Interval) -> Tensor:
        marks = self.activation.undecided(_parts(source)[0])
        return torch.cat([marks, torch.logical_or(*marks.chunk(2, -1))], -1)

    def relax(self, source: Interval, error: Tensor, slopes: Slopes, terms: int) -> PairedLines:
        (both, apart), activation, dtype = _parts(source), self.activation, error.dtype
        terms += 4  # `substitute` adds up that many more
        lines = activation.relax(both, torch.zeros_like(both.lower), slopes, terms)
        hull = Interval(
            torch.minimum(*both.lower.chunk(2, -1)), torch.maximum(*both.upper.chunk(2, -1))
        )
        rates, ends = secants(activation, hull), torch.stack([apart.lower, apart.upper])
        changes = torch.stack([rates.lower * ends, rates.upper * ends])
        heights = torch.stack([changes.amin(0), changes.amax(0)], 1)  # ends × sides × …
        # The chords' slopes may be rounded, as the offsets are fitted to them as they are stored.
        chords = (heights[1] - heights[0]) / (ends[1] - ends[0]).clamp(min=underflow(dtype))
        chords = chords.clamp(rates.lower, rates.upper)
        offsets = heights - chords * ends[:, None]
        low, high = offsets[:, 0].amin(0), offsets[:, 1].amax(0)

        steps = dot_roundings(error.shape[-1], dtype) + terms + 16
        spare, long_sum = inflation(steps, dtype), 1 + 2 * gamma(steps, dtype)
        slack = 2 * gamma(terms + 8, dtype) * rates.magnitude * apart.magnitude
        slack = slack + gamma(steps, dtype) * low.abs().maximum(high.abs())
        if activation.runtime_error:
            slack = slack + 2 * long_sum * activation.deviation(hull)
        slack = spare * slack + underflow(dtype) * (1 + source.peak)
        low, high = low - slack, high + slack

        centre = both.centre[:, None]
        usual = (lines.upper_slope - lines.lower_slope) * centre
        usual = torch.add(*(usual + lines.upper_offset - lines.lower_offset)[:, 0].chunk(2, -1))
        gap = (chords[1] - chords[0]) * apart.centre + (high - low)
        is_used = gap.isfinite() & ~(_ADVANTAGE * usual < gap)
        parts = (
            part.where(is_used, 0.0)[:, None] for part in [chords[0], low, chords[1], high, gap]
        )
        # Each of p + m and q − m is rounded once.
        division = spare * long_sum * gamma(2, dtype) * activation.interval(both).magnitude
        payments = [division[:, None], spare * long_sum * error[:, None]]
        return PairedLines(lines, is_used[:, None], *parts, *payments)


@dataclass(frozen=True, eq=False)
class PairedLines(Relaxation):
    lines: Lines  # of b and a
    is_used: Tensor  # whether a difference has lines of its own, which follow
    lower_slope: Tensor
    lower_offset: Tensor
    upper_slope: Tensor
    upper_offset: Tensor
    gap: Tensor  # between those, in the middle
    division_error: Tensor  # for each result
    source_error: Tensor

    def _divided(self, coefficients: Tensor) -> Pair:
        """The coefficients on f(b) and f(a), and those on their difference."""
        second, first = coefficients.chunk(2, -1)
        shared = second.clamp((-first).clamp(max=0), (-first).clamp(min=0)) * self.is_used
        return torch.cat([second - shared, first + shared], -1), shared

    def substitute(self, coefficients: Tensor) -> Pair:
        rest, shared = self._divided(coefficients)
        on_values, offset = self.lines.substitute(rest)
        positive, negative = shared.clamp(min=0), shared.clamp(max=0)
        on_differences = positive * self.lower_slope + negative * self.upper_slope
        result = torch.cat([on_values, on_differences], -1)
        offset = offset + dot(positive, self.lower_offset) + dot(negative, self.upper_offset)
        offset = offset - dot(rest.abs(), self.division_error)
        return result, offset - dot(result.abs(), self.source_error)

    def loss(self, coefficients: Tensor) -> Tensor:
        # A difference's lines close in as it narrows, and as either value does.
        rest, shared = self._divided(coefficients)
        share = shared.abs() * self.gap / 6
        return torch.cat([self.lines.loss(rest) + share.repeat(1, 1, 2), share], -1)

    def carry(self, changes: Tensor) -> Tensor:
        return self.lines.carry(_thirds(changes)[0])

    def band(self) -> Band:
        band = self.lines.band()
        members = torch.arange(band.slope.shape[-1], device=band.slope.device)
        return replace(band, member=members.expand_as(band.slope))

    def at(self, take: Take) -> Relaxation:
        return replace(super().at(take), lines=self.lines.at(take))  # type: ignore[type-var]


def _thirds(values: Tensor) -> tuple[Tensor, ...]:
    """The first two, and the last."""
    return tuple(values.split(2 * values.shape[-1] // 3, -1))


def _parts(source: Interval) -> list[Interval]:
    return list(map(Interval, _thirds(source.lower), _thirds(source.upper)))
