"""Bounds on a graph along a ray of inputs that has no end. Proofs rest on it.

The engine pays for rounding in proportion to the largest value, which is infinite here. So these
bounds keep positive and negative terms apart: a weight of zero then ignores an infinity, and a sum
with no negative term is at least exactly zero. All is in float64, on the CPU.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from certbench.sdk import is_moderate
from certbench_verifiers.numerics.interval import Interval
from certbench_verifiers.numerics.rounding import gamma, step_down, step_up, trusted, underflow
from certbench_verifiers.operations.activation import Activation
from certbench_verifiers.operations.base import Affine, Nonlinear
from certbench_verifiers.operations.graph import Graph
from certbench_verifiers.operations.maximum import Maximum
from certbench_verifiers.operations.piecewise import Rectifier
from certbench_verifiers.operations.product import Product
from certbench_verifiers.operations.secants import secants

_MOST_ENTRIES = 2**25  # of all layers' matrices, which are written out
_TINY, _SPARE = underflow(torch.float64), 1 + gamma(16, torch.float64)


@dataclass(frozen=True, eq=False)
class Ray:
    """At each t ≥ 0, each value lies in start + t·slope. All parts are regions × values."""

    start: Interval
    slope: Interval
    drift: Tensor  # how far it can be from its own value at t = 0, with all else the same

    @property
    def range(self) -> Interval:
        return Interval(
            self.start.lower.where(self.slope.lower >= 0, -math.inf),
            self.start.upper.where(self.slope.upper <= 0, math.inf),
        )


def rays_of(graph: Graph) -> Rays | None:
    """None if the graph is too large, has no bounds, or has weights that may have underflowed."""
    layers, entries = {}, 0
    for index, node in enumerate(graph.nodes[1:], start=1):
        if isinstance(node.operation, Affine):
            sizes = [graph.nodes[source].size for source in node.sources]
            if (entries := entries + sum(sizes) * max(sum(sizes), node.size)) > _MOST_ENTRIES:
                return None
            weight = node.operation.multiply(torch.eye(sum(sizes)).double().split(sizes, 1))
            if not is_moderate(weight.numpy()):
                return None
            layers[index] = _Layer(node.operation, weight)
        elif not isinstance(node.operation, Nonlinear | Product):
            return None
    return Rays(graph, layers)


class Rays:
    def __init__(self, graph: Graph, layers: dict[int, _Layer]) -> None:
        self._graph, self._layers = graph, layers

    def outputs(self, inputs: Ray) -> Ray:
        rays, is_lost = [inputs], torch.zeros(len(inputs.drift), 1, dtype=torch.bool)
        for index, node in enumerate(self._graph.nodes[1:], start=1):
            sources = [rays[source] for source in node.sources]
            if index in self._layers:
                rays.append(self._layers[index].through(sources))
            elif isinstance(node.operation, Rectifier):
                rays.append(_rectified(node.operation.leak, sources[0]))
            else:
                assert isinstance(node.operation, Nonlinear | Product)
                rays.append(_by_range(node.operation, sources))
            if isinstance(node.operation, Activation) and node.operation.may_fail:
                # That may stand for a NaN, which no weight of zero ignores.
                own = rays[-1].start
                is_lost |= (own.lower.isinf() & own.upper.isinf()).any(1, keepdim=True)
        start, slope, drift = rays[-1].start, rays[-1].slope, rays[-1].drift
        ends = (
            start.lower.masked_fill(is_lost, -math.inf),
            start.upper.masked_fill(is_lost, math.inf),
        )
        return Ray(Interval(*ends), slope, drift.masked_fill(is_lost, math.inf))


class _Layer:
    def __init__(self, operation: Affine, weight: Tensor) -> None:
        """`weight` is inputs × outputs."""
        self._parts = torch.cat([weight.relu(), (-weight).relu()])
        self._unit = gamma(2 * (len(self._parts) + operation.roundings + 8), torch.float64)
        doubt = operation.bias_magnitude * (self._unit if operation.roundings else 0.0)
        self._bias = Interval(
            _sum_down(operation.bias, -doubt), -_sum_down(-operation.bias, -doubt)
        )

    def through(self, sources: list[Ray]) -> Ray:
        start = self._times([source.start for source in sources])
        lower = _sum_down(start.lower, self._bias.lower)
        upper = -_sum_down(-start.upper, -self._bias.upper)
        drift = self._at_most(torch.cat([source.drift for source in sources] * 2, 1))
        return Ray(Interval(lower, upper), self._times([source.slope for source in sources]), drift)

    def _times(self, sources: list[Interval]) -> Interval:
        lower = torch.cat([source.lower for source in sources], 1)
        upper = torch.cat([source.upper for source in sources], 1)
        return Interval(self._least(lower, upper), -self._least(-upper, -lower))

    def _least(self, lower: Tensor, upper: Tensor) -> Tensor:
        ends = torch.cat([lower, -upper], 1)
        gain = (ends.relu() @ self._parts * (1 - self._unit) - _TINY).relu()
        return trusted(gain - self._at_most((-ends).relu()))

    def _at_most(self, values: Tensor) -> Tensor:
        """For values that are not negative, and may be infinite."""
        is_infinite = ~values.isfinite()
        total = values.masked_fill(is_infinite, 0) @ self._parts * (1 + self._unit) + _TINY
        total = total.where((values != 0).double() @ self._parts != 0, 0.0)
        return -trusted(-total).masked_fill(is_infinite.double() @ self._parts != 0, -math.inf)


def _sum_down(one: Tensor, other: Tensor) -> Tensor:
    total = one + other
    return trusted(total.where((one == 0) | (other == 0) | (total == 0), step_down(total)))


def _scaled(interval: Interval, factor: float) -> Interval:
    ends = torch.stack([interval.lower, interval.upper])
    is_zero = (ends == 0) | (factor == 0)
    lower, upper = (step(factor * ends).masked_fill(is_zero, 0) for step in (step_down, step_up))
    return Interval.computed(lower.amin(0), upper.amax(0))


def _rectified(leak: float, ray: Ray) -> Ray:
    """A value that keeps its sign along the ray stays linear. Any other keeps only its range."""
    whole = ray.range
    below = _scaled(Interval(whole.lower, torch.zeros_like(whole.lower)), leak)
    mixed, flat = Interval(below.lower, below.upper.maximum(whole.upper)), _flat(whole)

    def chosen(own: Interval, otherwise: Interval) -> Interval:
        leaked = _scaled(own, leak)
        ends = (
            (own.lower, leaked.lower, otherwise.lower),
            (own.upper, leaked.upper, otherwise.upper),
        )
        return Interval(
            *(a.where(whole.lower >= 0, b.where(whole.upper <= 0, c)) for a, b, c in ends)
        )

    drift = ray.drift * max(1, _SPARE * abs(leak))
    drift = drift if leak else drift.masked_fill(whole.upper <= 0, 0)
    return Ray(chosen(ray.start, mixed), chosen(ray.slope, flat), drift)


def _by_range(operation: Nonlinear | Product, sources: list[Ray]) -> Ray:
    ranges, moved = [source.range for source in sources], sources[0].drift
    found = operation.interval(*ranges)
    result = Interval.computed(found.lower, found.upper)
    drift = result.upper - result.lower
    if isinstance(operation, Activation):
        change = secants(operation, ranges[0]).magnitude * moved + _TINY
        if operation.runtime_error:
            change = change + 2 * operation.deviation(ranges[0])
        drift = drift.fmin(change).masked_fill(moved == 0, 0)
    elif isinstance(operation, Maximum):
        drift = drift.fmin(operation(moved))
    else:
        drift = drift.where(torch.cat([source.drift for source in sources], 1).any(1, True), 0.0)
    return Ray(result, _flat(result), drift * _SPARE)


def _flat(like: Interval) -> Interval:
    return Interval(torch.zeros_like(like.lower), torch.zeros_like(like.lower))
