"""Finds slopes and multipliers for subproblems with split neurons (β-CROWN; Wang et al., 2021).

The ascent pays for no rounding, as it only proposes. Proofs rest on just two things here: `root`
and `known`, which copy intervals between the whole layers and their undecided values. The gradient
of the dual comes from one forward pass of its minimiser, which is much cheaper than autograd.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from certbench_verifiers.bounds.interval import Interval
from certbench_verifiers.bounds.propagation import Propagation
from certbench_verifiers.bounds.regions import BallInBox, Box
from certbench_verifiers.network.operations.activation import Activation, Lines
from certbench_verifiers.network.operations.base import Affine, Slopes
from certbench_verifiers.network.operations.piecewise import Rectifier
from certbench_verifiers.search.joint import reweighted


@dataclass(frozen=True, eq=False)
class Site:
    """An activation, with the values that the root leaves undecided."""

    activation: Activation
    source: int
    columns: Tensor  # among the source's values
    span: slice  # among all undecided values
    slope: Tensor  # of the other values, on which the activation is linear
    offset: Tensor


@dataclass(frozen=True, eq=False)
class Point:
    """Subproblems × undecided values, except for the weights of the rows."""

    lower_slope: Tensor
    lower_offset: Tensor
    upper_slope: Tensor
    upper_offset: Tensor
    multiplier: Tensor  # m adds m·(z − upper) if it is positive, and m·(z − lower) if not
    weights: Tensor

    def __getitem__(self, chosen: Tensor) -> Point:
        return Point(*(part[chosen] for part in vars(self).values()))


@dataclass(frozen=True, eq=False)
class Minimum:
    """The Lagrangian's minimum, where it is taken, and the coefficient on each activation."""

    value: Tensor
    inputs: Tensor
    neurons: Tensor
    excess: Tensor  # of each row over its limit
    coefficients: Tensor


class Dual:
    def __init__(self, root: Propagation, limits: Tensor) -> None:
        assert isinstance(root.region, Box | BallInBox)
        self.graph, self._region, self._limits = root.graph, root.region, limits
        self.sites: dict[int, Site] = {}
        start, lowers, uppers, kinds = 0, [], [], []
        for index, lines in root.relaxations.items():
            node = self.graph.nodes[index]
            assert isinstance(node.operation, Activation)
            assert isinstance(lines, Lines)
            interval = root.intervals[node.sources[0]]
            columns = node.operation.undecided(interval)[0].nonzero()[:, 0]
            span, start = slice(start, start + len(columns)), start + len(columns)
            offset = (lines.lower_offset + lines.upper_offset)[0] / 2
            self.sites[index] = Site(
                node.operation, node.sources[0], columns, span, lines.upper_slope[0], offset
            )
            lowers.append(interval.lower[:, columns])
            uppers.append(interval.upper[:, columns])
            leak = node.operation.leak if isinstance(node.operation, Rectifier) else torch.nan
            kinds.append(torch.full_like(lowers[-1], leak))
        empty = root.region.hull.lower[:, :0]
        self.root = Interval(torch.cat([empty, *lowers], 1), torch.cat([empty, *uppers], 1))
        self.leaks = torch.cat([empty, *kinds], 1)  # NaN where the activation is no rectifier
        self.is_rectifier = ~self.leaks.isnan()

    def point(self, bounds: Interval, weights: Tensor) -> Point:
        """With the usual lines for these bounds, and no multipliers."""
        parts = []
        for site in self.sites.values():
            own = Interval(bounds.lower[:, site.span], bounds.upper[:, site.span])
            if len(site.columns):
                lines = site.activation.relax(own, torch.zeros_like(own.lower), Slopes.ADAPTIVE, 0)
                parts.append(
                    [lines.lower_slope, lines.lower_offset, lines.upper_slope, lines.upper_offset]
                )
        below, low, above, high = (
            torch.cat([bounds.lower[:, :0], *(part[kind][:, 0] for part in parts)], 1)
            for kind in range(4)
        )
        return Point(below, low, above, high, torch.zeros_like(below), weights)

    def minimise(self, point: Point, bounds: Interval) -> Minimum:
        nodes, pending = self.graph.nodes, {self.graph.output: point.weights}
        coefficients = torch.empty_like(point.multiplier)
        chosen: dict[int, tuple[Tensor, Tensor]] = {}
        for index in range(self.graph.output, 0, -1):
            rows, node = pending.pop(index), nodes[index]
            if isinstance(node.operation, Affine):
                parts = node.operation.transpose(rows)
            else:
                site, span = self.sites[index], self.sites[index].span
                columns = site.columns.expand(len(rows), -1)
                coefficients[:, span] = own = rows.gather(1, columns)
                is_below = own.sign().clamp_(min=0)
                slope = point.upper_slope[:, span].lerp(point.lower_slope[:, span], is_below)
                offset = point.upper_offset[:, span].lerp(point.lower_offset[:, span], is_below)
                chosen[index] = slope, offset
                own = point.multiplier[:, span].addcmul(own, slope)
                parts = ((rows * site.slope).scatter_(1, columns, own),)
            for source, part in zip(node.sources, parts, strict=True):
                pending[source] = pending[source] + part if source in pending else part

        values, neurons = (
            [self._region.minimiser(pending[0][:, None])[:, 0]],
            torch.empty_like(coefficients),
        )
        for index, node in enumerate(nodes[1:], start=1):
            if isinstance(node.operation, Affine):
                values.append(node.operation(*(values[source] for source in node.sources)))
                continue
            site, (slope, offset) = self.sites[index], chosen[index]
            before, columns = values[site.source], site.columns.expand(len(neurons), -1)
            neurons[:, site.span] = own = before.gather(1, columns)
            after = torch.addcmul(site.offset, before, site.slope)
            values.append(after.scatter_(1, columns, offset.addcmul(slope, own)))
        excess = values[-1] - self._limits
        penalty = (
            point.multiplier * (neurons - bounds.centre) - point.multiplier.abs() * bounds.radius
        )
        value = (point.weights * excess).sum(1) + penalty.sum(1)
        return Minimum(value.nan_to_num(-torch.inf), values[0], neurons, excess, coefficients)

    def is_unstable(self, bounds: Interval) -> Tensor:
        return self.is_rectifier & (bounds.lower < 0) & (bounds.upper > 0)

    def ascend(
        self, bounds: Interval, knobs: Tensor, weights: Tensor, members: Tensor, steps: int
    ) -> tuple[Point, Minimum]:
        """The best point that Adam finds, with the mean of the minimisers on the way.

        An unstable rectifier's knob is its lower slope, and any other value's is its multiplier.
        Weights stay on each subproblem's `members`, the rows of its clause.
        """
        base, unstable = self.point(bounds, weights), self.is_unstable(bounds)
        tunes_slope = unstable.to(knobs.dtype)
        tunes_multiplier = 1 - tunes_slope
        # Only a bound that a split has moved needs a multiplier.
        least = self.leaks.where(unstable, torch.where(bounds.lower > self.root.lower, -1e30, 0.0))
        most = (
            torch.where(bounds.upper < self.root.upper, 1e30, 0.0)
            .masked_fill(unstable, 1)
            .to(least)
        )

        def at(knobs: Tensor, weights: Tensor) -> Point:
            slope = base.lower_slope.lerp(knobs, tunes_slope)
            return replace(
                base, lower_slope=slope, multiplier=knobs * tunes_multiplier, weights=weights
            )

        knobs = knobs.clamp(least, most)
        mean, square = torch.zeros_like(knobs), torch.zeros_like(knobs)
        best_knobs, best_weights, is_joint = knobs, weights, bool((members.sum(1) > 1).any())
        for step in range(steps + 1):
            point = at(knobs, weights)
            found = self.minimise(point, bounds)
            if step == 0:
                best = found
                size = found.coefficients.abs()
                rate = (0.1 * (size + size.mean(1, keepdim=True))).lerp(
                    size.new_tensor(0.15), tunes_slope
                )
            else:
                better = (found.value > best.value).to(knobs.dtype)[:, None]
                best_knobs, best_weights = (
                    best_knobs.lerp(knobs, better),
                    best_weights.lerp(weights, better),
                )
                share = max(1 / (step + 1), 0.2)
                best = Minimum(
                    best.value.maximum(found.value),
                    best.inputs.lerp(found.inputs, share),
                    best.neurons.lerp(found.neurons, share),
                    best.excess,
                    best.coefficients.lerp(found.coefficients, better),
                )
            if step == steps or bool((best.value > 0).all()):
                break
            # At zero, a multiplier meets the bound on the side that z lies towards.
            side = (point.multiplier + 1e-20 * (found.neurons - bounds.centre)).sign_()
            slack = (found.neurons - bounds.centre).addcmul_(side, bounds.radius, value=-1)
            gradient = slack.lerp_(found.coefficients.relu().mul_(found.neurons), tunes_slope)
            mean.lerp_(gradient, 0.3)
            square.lerp_(gradient.square_(), 0.05)
            pace = 0.93**step * (1 - 0.95 ** (step + 1)) ** 0.5 / (1 - 0.7 ** (step + 1))
            knobs = knobs.addcdiv(mean * rate, square.sqrt().add_(1e-12), value=pace)
            knobs = knobs.nan_to_num_(0.0).clamp_(least, most)
            if is_joint:
                weights = reweighted(weights, found.excess, members, 0.3 * 0.9**step)
        return at(best_knobs, best_weights), best

    def known(self, bounds: Interval, whole: Sequence[Interval]) -> dict[int, Interval]:
        """The root's intervals of each activation's source, with the subproblems' own put in."""
        known: dict[int, Interval] = {}
        for site in self.sites.values():
            root, columns = whole[site.source], site.columns.expand(len(bounds.lower), -1)
            own = Interval(
                *(
                    end.repeat(len(columns), 1).scatter_(1, columns, split[:, site.span])
                    for end, split in [(root.lower, bounds.lower), (root.upper, bounds.upper)]
                )
            )
            known[site.source] = own & known.get(site.source, own)
        return known
