"""The Lagrangian dual of bounding a node, with the neurons before it in given intervals.

It pays for no rounding, as it only proposes. Proofs rest on just three things here: `root` and
`known`, which copy intervals between the whole layers and their undecided values, and `confirm`,
which hands a proposal to the engine. The gradient comes from one forward pass of the minimiser,
which is much cheaper than autograd.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from certbench_verifiers.bounds.anchors import FirstLayer, vee
from certbench_verifiers.bounds.multipliers import chosen_bound
from certbench_verifiers.bounds.propagation import Propagation
from certbench_verifiers.bounds.regions import BallInBox, Box
from certbench_verifiers.numerics.interval import Interval
from certbench_verifiers.operations.activation import Activation, Enclosure, Lines
from certbench_verifiers.operations.base import Affine, Slopes
from certbench_verifiers.operations.piecewise import Rectifier


@dataclass(frozen=True, eq=False)
class Site:
    """An activation, with the values that the root leaves undecided."""

    activation: Activation
    source: int
    columns: Tensor  # among the source's values
    span: slice  # among all undecided values
    slope: Tensor  # of the other values, on which the activation is linear
    offset: Tensor

    def take(self, values: Tensor) -> Tensor:
        return values.gather(1, self.columns.expand(len(values), -1))

    def put(self, values: Tensor, own: Tensor) -> Tensor:
        return values.scatter_(1, self.columns.expand(len(values), -1), own)

    def spread(self, own: Tensor) -> Tensor:
        return self.put(own.new_zeros(len(own), len(self.slope)), own)


@dataclass(frozen=True, eq=False)
class Point:
    """Choices for a batch of bounds. The first five are bounds × undecided values."""

    lower_slope: Tensor
    lower_offset: Tensor
    upper_slope: Tensor
    upper_offset: Tensor
    multiplier: Tensor  # m adds m·(z − upper) if it is positive, and m·(z − lower) if not
    weights: Tensor  # of the node's values
    anchors: Tensor  # as shares of the box's radius; no columns without a `FirstLayer`
    kink: Tensor  # this and the bend are for the first layer's undecided values
    bend: Tensor

    def __getitem__(self, chosen: Tensor) -> Point:
        return Point(*(part[chosen] for part in vars(self).values()))


@dataclass(frozen=True, eq=False)
class Backward:
    """The Lagrangian's minimum, and what the pass that found it met."""

    value: Tensor
    coefficients: Tensor  # on each undecided activation
    inputs: Tensor  # the coefficients on the inputs
    pull: Tensor  # on each input's distance from its anchor
    lines: dict[int, tuple[Tensor, Tensor]]


@dataclass(frozen=True, eq=False)
class Forward:
    """Where the minimum is taken."""

    inputs: Tensor
    neurons: Tensor
    outputs: Tensor
    anchors: Tensor  # the best ones, were all else to stay
    drift: Tensor  # the anchors' effect on the minimum through the kinks


class Lagrangian:
    def __init__(self, root: Propagation, node: int) -> None:
        assert isinstance(root.region, Box | BallInBox)
        self._graph, self._region, self._node = root.graph, root.region, node
        self._path = root.graph.needed_for(node)[1:]
        self.sites: dict[int, Site] = {}
        start, lowers, uppers, kinds = 0, [], [], []
        for index in sorted(root.relaxations.keys() & self._path):
            activation, lines = root.graph.nodes[index].operation, root.relaxations[index]
            assert isinstance(activation, Activation)
            assert isinstance(lines, Lines)
            source = root.graph.nodes[index].sources[0]
            interval = root.intervals[source]
            columns = activation.undecided(interval)[0].nonzero()[:, 0]
            span, start = slice(start, start + len(columns)), start + len(columns)
            offset = ((lines.lower_offset + lines.upper_offset)[0, 0] / 2).index_fill(0, columns, 0)
            slope = lines.upper_slope[0, 0]
            self.sites[index] = Site(activation, source, columns, span, slope, offset)
            lowers.append(interval.lower[:, columns])
            uppers.append(interval.upper[:, columns])
            leak = activation.leak if isinstance(activation, Rectifier) else torch.nan
            kinds.append(torch.full_like(lowers[-1], leak))
        empty = root.region.hull.lower[:, :0]
        self.root = Interval(torch.cat([empty, *lowers], 1), torch.cat([empty, *uppers], 1))
        self.leaks = torch.cat([empty, *kinds], 1)  # NaN where the activation is no rectifier
        self.is_rectifier = ~self.leaks.isnan()
        first = FirstLayer.of(root)
        is_useful = first and first.node in self.sites and len(self.sites[first.node].columns)
        self._first = first if is_useful else None

    def is_unstable(self, bounds: Interval) -> Tensor:
        return self.is_rectifier & (bounds.lower < 0) & (bounds.upper > 0)

    def point(self, bounds: Interval, weights: Tensor, touch: Tensor | None = None) -> Point:
        """With no multipliers, and curves' lines tightest at `touch`, or else in the middle.

        The bounds may be one for all.
        """
        parts = []
        for site in self.sites.values():
            own = Interval(bounds.lower[:, site.span], bounds.upper[:, site.span])
            if not len(site.columns):
                continue
            activation, error = site.activation, torch.zeros_like(own.lower)
            if touch is None or isinstance(activation, Rectifier):
                lines = activation.relax(own, error, Slopes.ADAPTIVE, 0)
            else:
                curve = Enclosure(activation, own, error, 0)
                near = touch[:, None, site.span].clamp(curve.lower, curve.upper)
                lines = curve.lines(activation.slopes_near(curve.lower, curve.upper, near))
            both = lines.lower_slope, lines.lower_offset, lines.upper_slope, lines.upper_offset
            parts.append([part[:, 0].expand(len(weights), -1) for part in both])
        below, low, above, high = (
            torch.cat([weights[:, :0], *(part[kind] for part in parts)], 1) for kind in range(4)
        )
        inputs = self._graph.nodes[0].size if self._first else 0
        anchors, none = weights.new_zeros(len(weights), inputs), weights[:, :0]
        return Point(below, low, above, high, torch.zeros_like(below), weights, anchors, none, none)

    def anchored(self, point: Point, bounds: Interval, anchors: Tensor) -> Point:
        """With the first layer's upper lines bent at these anchors."""
        if (first := self._first) is None:
            return point
        site, kink = self.sites[first.node], first.box.centre.addcmul(anchors, first.box.radius)
        for step in first.steps:
            kink = step(kink)
        kink, end = site.take(kink), site.span.stop
        own = Interval(bounds.lower[:, :end], bounds.upper[:, :end])
        slope, bend = vee(own, kink, first.rectifier.leak)
        return replace(
            point,
            upper_slope=torch.cat([slope, point.upper_slope[:, end:]], 1),
            upper_offset=torch.cat([bend * kink.abs(), point.upper_offset[:, end:]], 1),
            anchors=anchors,
            kink=kink,
            bend=bend,
        )

    def backward(self, point: Point, bounds: Interval) -> Backward:
        pending, coefficients = {self._node: point.weights}, torch.empty_like(point.multiplier)
        lines: dict[int, tuple[Tensor, Tensor]] = {}
        ends = bounds.centre.addcmul(point.multiplier.sign(), bounds.radius)
        value = -(point.multiplier * ends).sum(1)
        for index in reversed(self._path):
            rows, node = pending.pop(index), self._graph.nodes[index]
            if isinstance(node.operation, Affine):
                value.addmv_(rows, node.operation.bias)
                parts = node.operation.transpose(rows)
            else:
                site, span = self.sites[index], self.sites[index].span
                coefficients[:, span] = own = site.take(rows)
                is_below = own.sign().clamp_(min=0)
                slope = point.upper_slope[:, span].lerp(point.lower_slope[:, span], is_below)
                offset = point.upper_offset[:, span].lerp(point.lower_offset[:, span], is_below)
                lines[index] = slope, offset
                value += (own * offset).sum(1)
                if not isinstance(site.activation, Rectifier):
                    value.addmv_(rows, site.offset)
                own = point.multiplier[:, span].addcmul(own, slope)
                parts = (site.put(rows * site.slope, own),)
            for source, part in zip(node.sources, parts, strict=True):
                pending[source] = pending[source] + part if source in pending else part

        inputs, pull = pending[0], point.anchors
        if (first := self._first) is None:
            value += (inputs * self._region.minimiser(inputs[:, None])[:, 0]).sum(1)
        else:
            site = self.sites[first.node]
            pull = site.spread(coefficients[:, site.span].clamp(max=0).mul_(point.bend).neg_())
            for step in reversed(first.absolute):
                (pull,) = step.transpose(pull)
            value.addmv_(inputs, first.box.centre[0])
            spread = inputs.addcmul(pull, point.anchors).abs_().add_(pull)
            value.addmv_(spread, first.box.radius[0], alpha=-1)
        return Backward(value.nan_to_num_(-torch.inf), coefficients, inputs, pull, lines)

    def forward(self, point: Point, bounds: Interval, back: Backward, drift: Tensor) -> Forward:
        """`drift` is from the pass before, or zero."""
        anchors, first = point.anchors, self._first
        if first is None:
            inputs = self._region.minimiser(back.inputs[:, None])[:, 0]
        else:
            # An input whose pull outweighs its coefficient is anchored so that the two cancel.
            # The minimum is then level along it, and the drift says where the minimiser lies.
            scale = (back.pull + 1e-30).reciprocal_().neg_()
            wanted = back.inputs * scale
            anchors = wanted.clamp(-1, 1)
            shares = wanted.sub_(anchors).mul_(1e4).addcmul_(drift, scale).clamp_(-1, 1)
            inputs = first.box.centre.addcmul(shares, first.box.radius)
        values, neurons = {0: inputs}, torch.empty_like(back.coefficients)
        for index in self._path:
            node = self._graph.nodes[index]
            if isinstance(node.operation, Affine):
                values[index] = node.operation(*(values[source] for source in node.sources))
                continue
            site, (slope, offset) = self.sites[index], back.lines[index]
            before = values[site.source]
            neurons[:, site.span] = own = site.take(before)
            own = offset.addcmul(slope, own)
            if first is not None and index == first.node:
                rise, drift = self._rise(first, point, bounds, back, shares, neurons[:, site.span])
                own += rise
            values[index] = site.put(torch.addcmul(site.offset, before, site.slope), own)
        return Forward(inputs, neurons, values[self._node], anchors, drift)

    def _rise(
        self,
        first: FirstLayer,
        point: Point,
        bounds: Interval,
        back: Backward,
        shares: Tensor,
        neurons: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """How far the Vs lift the first layer above their lines, and the new drift."""
        site, radius = self.sites[first.node], first.box.radius
        distance = radius.addcmul(point.anchors * shares, radius, value=-1)
        for step in first.absolute:
            distance = step.multiply([distance])
        distance, coefficients = site.take(distance), back.coefficients[:, site.span].clamp(max=0)
        rise = (distance * point.bend).mul_(coefficients.sign()).neg_()
        # The derivative of the V's height by its kink, as its slope and bend follow.
        side = point.kink.sign()
        end = bounds.centre[:, site.span].addcmul(side, bounds.radius[:, site.span], value=-1)
        lean = (point.kink - neurons).addcmul_(side, distance).div_((point.kink - end).abs_())
        lean = side.sub_(lean).nan_to_num_(0.0).clamp_(-1, 1)
        drift = site.spread(lean.mul_(coefficients).mul_(point.bend))
        for step in reversed(first.steps):
            (drift,) = step.transpose(drift)
        return rise, drift

    def confirm(self, propagation: Propagation, point: Point) -> Tensor:
        """The engine's own bounds at these points, which are one a region, or all of one region."""
        hull = propagation.region.hull

        def shaped(values: Tensor) -> Tensor:
            return values.to(hull.lower.dtype).unflatten(0, (len(hull.lower), -1))

        slopes, upper_slopes, multipliers = {}, {}, {}
        for index, site in self.sites.items():
            slopes[index] = shaped(site.spread(point.lower_slope[:, site.span]))
            if not isinstance(site.activation, Rectifier):
                upper_slopes[index] = shaped(site.spread(point.upper_slope[:, site.span]))
            if (multiplier := point.multiplier[:, site.span]).any():
                multipliers[index] = shaped(site.spread(multiplier))
        anchors = None
        if self._first is not None:
            anchors = hull.centre[:, None].addcmul(shaped(point.anchors), hull.radius[:, None])
        weights = shaped(point.weights)
        return chosen_bound(
            propagation, self._node, weights, slopes, multipliers, anchors, upper_slopes
        ).flatten()

    def known(self, bounds: Interval, whole: Sequence[Interval]) -> dict[int, Interval]:
        """The root's intervals of each activation's source, with the subproblems' own put in."""
        known: dict[int, Interval] = {}
        for site in self.sites.values():
            root = whole[site.source]
            own = Interval(
                site.put(root.lower.repeat(len(bounds.lower), 1), bounds.lower[:, site.span]),
                site.put(root.upper.repeat(len(bounds.upper), 1), bounds.upper[:, site.span]),
            )
            known[site.source] = own & known.get(site.source, own)
        return known
