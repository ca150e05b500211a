"""Bounds that use the intervals of neurons as constraints, through Lagrange multipliers."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from torch import Tensor

from certbench_verifiers.bounds.interval import Interval
from certbench_verifiers.bounds.propagation import LinearBound, Propagation
from certbench_verifiers.bounds.regions import Box
from certbench_verifiers.network.operations.activation import Lines
from certbench_verifiers.network.operations.base import Relaxation


@dataclass(frozen=True, eq=False)
class _Constrained(Lines):
    """A′·z = (A′ + m)·z − m·z, and the last term is bounded on the interval of z."""

    multiplier: Tensor
    price: Tensor

    def substitute(self, coefficients: Tensor) -> tuple[Tensor, Tensor]:
        substituted, offset = super().substitute(coefficients)
        return substituted + self.multiplier, offset + self.price


@dataclass(frozen=True, eq=False)
class _Choices:
    propagation: Propagation
    slopes: Mapping[int, Tensor]
    multipliers: Mapping[int, Tensor]

    def rows(self, node: int, chosen: Tensor) -> Tensor:
        return chosen

    def relaxation(self, key: tuple[int, ...], default: Relaxation, rows: int) -> Relaxation:
        assert isinstance(default, Lines)
        propagation, index, enclosure = self.propagation, key[-1], default.enclosure
        if enclosure.activation.free_slopes == 1:  # its lower offset suits any slope in range
            slope = self.slopes[index][:, None].clamp(*enclosure.slope_range)
            default = replace(default, lower_slope=slope)
        source, multiplier = (
            propagation.graph.nodes[index].sources[0],
            self.multipliers[index][:, None],
        )
        # The lines have paid the source's rounding for A′ only, so m pays its own by a wider box.
        interval, error = propagation.intervals[source], propagation.errors.get(source, 0.0)
        widened = Interval(interval.lower - error, interval.upper + error)
        price = Box(widened).minimum(-multiplier, propagation.terms + 4)
        return _Constrained(**vars(default), multiplier=multiplier, price=price)


def weighted_bound(
    propagation: Propagation,
    weights: Tensor,
    slopes: Mapping[int, Tensor],
    multipliers: Mapping[int, Tensor],
) -> LinearBound:
    """A bound on weights·output wherever the propagation's intervals hold, for any choices.

    Slopes and multipliers are regions × size, by activation.
    """
    return propagation.weighted_bound(weights, _Choices(propagation, slopes, multipliers))
