"""The bound engine: intervals forwards, and linear bounds backwards to the input."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

import torch
from torch import Tensor

from certbench_verifiers.bounds.interval import Interval
from certbench_verifiers.bounds.regions import Box, Region
from certbench_verifiers.bounds.rounding import trusted, underflow, use_ieee_arithmetic
from certbench_verifiers.network.graph import Graph
from certbench_verifiers.network.operations.affine import Scale, Select
from certbench_verifiers.network.operations.base import (
    Affine,
    Nonlinear,
    Relaxation,
    Slopes,
    dot,
    unit_rows,
)


def coefficient_allowance(like: Tensor) -> int:
    """How many coefficients to hold at one node: enough to fill a GPU, or a CPU's cache."""
    return 2**26 if like.is_cuda else 2**21


class Tuner(Protocol):
    """Varies the slopes from one backward pass to another."""

    def rows(self, node: int, chosen: Tensor) -> Tensor:
        """Which of a node's values to bound, given the engine's own choice."""

    def relaxation(self, key: tuple[int, ...], default: Relaxation, rows: int) -> Relaxation: ...


@dataclass(frozen=True, eq=False)
class LinearBound:
    """Each row is at least coefficients·x + offset, and so at least `minimum`, on its region."""

    coefficients: Tensor
    offset: Tensor
    minimum: Tensor
    # If asked for: the coefficients that reached each node on the way.
    trace: Mapping[int, Tensor] = field(default_factory=dict)


class Propagation:
    """Bounds on every node of a graph, over a batch of regions.

    With `slopes` of None this is interval propagation. Otherwise each value that a non-linear
    operation is undecided about is bounded by substitution back to the input, as in DeepPoly and
    CROWN. `known` holds bounds from elsewhere, such as a larger region's.
    """

    def __init__(
        self,
        graph: Graph,
        region: Region,
        slopes: Slopes | None,
        known: Mapping[int, Interval] | None = None,
        tuner: Tuner | None = None,
    ) -> None:
        use_ieee_arithmetic()
        self.graph, self.region, self.slopes = graph, region, slopes
        # A backward pass adds up two terms a node, and coefficients from each use of a node.
        self.terms = 2 * len(graph.nodes) + max(graph.uses.values(), default=0) + 2
        self.intervals = [region.hull]
        self.errors: dict[int, Tensor] = {}
        self.relaxations: dict[int, Relaxation] = {}
        self._prepaid: set[int] = set()  # nodes whose error is part of their reader's relaxation
        self._tightened: set[int] = set()
        self._peaks = 1 + region.hull.peak
        known = known or {}
        for index, node in enumerate(graph.nodes[1:], start=1):
            operation, source = node.operation, node.sources[0]
            if isinstance(operation, Affine):
                sources = [self.intervals[source] for source in node.sources]
                interval, self.errors[index] = operation.propagate(sources, self.terms)
            else:
                assert isinstance(operation, Nonlinear)
                self._tighten(source, operation, tuner)
                interval = operation.interval(self.intervals[source])
                if slopes is not None:
                    self.relaxations[index] = self._relax(source, operation, slopes)
            if index in known:
                interval &= known[index]
            self.intervals.append(interval)
            self._peaks = self._peaks + interval.peak

    def _relax(self, source: int, operation: Nonlinear, slopes: Slopes) -> Relaxation:
        if source in self.errors and self.graph.uses[source] == 1:
            self._prepaid.add(source)
            error = self.errors[source]
        else:
            error = torch.zeros_like(self.intervals[source].lower)
        return operation.relax(self.intervals[source], error, slopes, self.terms)

    def _needs_substitution(self, index: int) -> bool:
        if index == 0 or index in self._tightened:
            return False
        if self.graph.depths[index] > 0:
            return self.slopes is not None
        if not isinstance(self.region, Box):
            return True  # its hull is a poor description of it
        # On a box, the interval of one layer is exact already, even after an elementwise scaling.
        node = self.graph.nodes[index]
        before = self.graph.nodes[node.sources[0]]
        while isinstance(before.operation, Scale | Select) and len(before.sources) == 1:
            before = self.graph.nodes[before.sources[0]]
        return self.slopes is not None and (len(node.sources) > 1 or before.operation is not None)

    def _tighten(self, index: int, reader: Nonlinear, tuner: Tuner | None) -> None:
        if not self._needs_substitution(index):
            return
        self._tightened.add(index)
        interval = self.intervals[index]
        undecided = reader.undecided(interval)
        # Every region takes as many values as the one that needs the most, the undecided first.
        count = int(undecided.sum(1).max())
        chosen = undecided.to(interval.lower.dtype).topk(count, sorted=False).indices
        if tuner is not None:
            chosen = tuner.rows(index, chosen)
        if not chosen.shape[1]:
            return
        widest = max(node.size for node in self.graph.nodes[: index + 1])
        chunk = max(1, coefficient_allowance(chosen) // (2 * len(chosen) * widest))
        both = [
            self.linear_bound(index, part, both_signs=True, tuner=tuner, tag=number).minimum
            for number, part in enumerate(chosen.split(chunk, 1))
        ]
        lower, negated_upper = torch.cat([part.unflatten(1, (2, -1)) for part in both], 2).unbind(1)
        lower = lower.maximum(interval.lower.gather(1, chosen))
        upper = (-negated_upper).minimum(interval.upper.gather(1, chosen))
        self.intervals[index] = Interval(
            interval.lower.scatter(1, chosen, lower), interval.upper.scatter(1, chosen, upper)
        )

    def linear_bound(
        self,
        index: int,
        chosen: Tensor,
        *,
        both_signs: bool = False,
        tuner: Tuner | None = None,
        tag: int = 0,
        trace: bool = False,
    ) -> LinearBound:
        """Bound the chosen values (regions × rows) of a node from below, then their negations."""
        pending, offset = self._start(index, chosen, both_signs)
        seen: dict[int, Tensor] = {}
        while pending and (current := max(pending)) > 0:
            coefficients, node = pending.pop(current), self.graph.nodes[current]
            if trace:
                seen[current] = coefficients
            if isinstance(node.operation, Affine):
                offset = offset + coefficients @ node.operation.bias
                if current not in self._prepaid:
                    offset = offset - dot(coefficients.abs(), self.errors[current][:, None])
                parts = node.operation.transpose(coefficients)
            elif self.slopes is None:
                offset = offset + Box(self.intervals[current]).minimum(coefficients, self.terms)
                continue
            else:
                relaxation = self.relaxations[current]
                if tuner is not None:
                    rows = coefficients.shape[1]
                    relaxation = tuner.relaxation((index, tag, current), relaxation, rows)
                part, constant = relaxation.substitute(coefficients)
                offset, parts = offset + constant, (part,)
            for source, part in zip(node.sources, parts, strict=True):
                pending[source] = pending[source] + part if source in pending else part
        # A product that underflows is lost whole, and would have met a value up to some peak.
        offset = offset - underflow(offset.dtype) * self._peaks
        if 0 not in pending:
            zero = offset.new_zeros(()).expand(*offset.shape, self.graph.nodes[0].size)
            return LinearBound(zero, offset, trusted(offset), seen)
        minimum = offset + self.region.minimum(pending[0], self.terms)
        return LinearBound(pending[0], offset, trusted(minimum), seen)

    def _start(
        self, index: int, chosen: Tensor, both_signs: bool
    ) -> tuple[dict[int, Tensor], Tensor]:
        def signed(rows: Tensor) -> Tensor:
            return torch.cat([rows, -rows], 1) if both_signs else rows

        node = self.graph.nodes[index]
        if not isinstance(node.operation, Affine):
            rows = signed(unit_rows(chosen, self.intervals[index].lower.detach()))
            return {index: rows}, rows.new_zeros(rows.shape[:2])
        # Rows of the weights are at hand, without a product with rows of the identity.
        pending: dict[int, Tensor] = {}
        for source, part in zip(node.sources, node.operation.rows(chosen), strict=True):
            pending[source] = signed(part) + pending[source] if source in pending else signed(part)
        error = self.errors[index].gather(1, chosen).repeat(1, 1 + both_signs)
        return pending, signed(node.operation.bias[chosen]) - error

    def rounding_cost(self, bound: LinearBound) -> Tensor:
        """An estimate of how much of a traced bound went to pay for rounding."""
        cost = torch.zeros_like(bound.offset)
        for index, coefficients in bound.trace.items():
            if index in self.errors:
                cost += dot(coefficients.abs(), self.errors[index][:, None])
        return cost

    def reusable(self) -> dict[int, Interval]:
        """The bounds that cost something to find. They hold on any part of the region too."""
        return {index: self.intervals[index] for index in sorted(self._tightened)}
