"""Finds slopes, anchors and multipliers for a batch of bounds (β-CROWN; Wang et al., 2021)."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from certbench_verifiers.heuristics.adam import inverse_root
from certbench_verifiers.heuristics.joint import reweighted
from certbench_verifiers.heuristics.lagrangian import Lagrangian, Point
from certbench_verifiers.numerics.interval import Interval
from certbench_verifiers.numerics.records import Batched

_TOUCH_STEPS = 5  # each costs a pass, and the points hardly move after these
# Adam forgets quickly here, as it has only a few steps. Longer ones overshoot the dual's ridges.
_MEAN_SHARE, _SQUARE_SHARE, _DECAY = 0.3, 0.05, 0.93
_SLOPE_RATE, _MULTIPLIER_RATE = 0.15, 0.25  # the second is relative to the neuron's coefficient
_TILT_RATE = 2 * _SLOPE_RATE  # its range is twice as wide
_WEIGHT_RATE, _WEIGHT_DECAY = 0.3, 0.9
_LEAST_SHARE = 0.2  # of each minimiser in their mean, so that the early ones fade


@dataclass(frozen=True, eq=False)
class Clauses:
    """For each bound, the rows that it may weigh. They count by how far they pass their limits."""

    members: Tensor  # bounds × rows
    limits: Tensor  # rows


@dataclass(frozen=True, eq=False)
class BestPoint(Batched):
    """The best value found, the coefficients there, and the mean of the minimisers on the way."""

    value: Tensor
    gain: Tensor  # over the start
    coefficients: Tensor  # bounds × undecided values, as are the neurons
    inputs: Tensor
    neurons: Tensor
    tensions: Tensor  # what a unit of each factor's radius costs; none without products


def variables_of(dual: Lagrangian, point: Point, bounds: Interval) -> Tensor:
    """An unstable rectifier's lower slope, a whole factor's tilt, and any other's multiplier."""
    variables = point.lower_slope.where(dual.is_unstable(bounds), point.multiplier)
    return point.tilts.where(_is_tilted(dual, bounds), variables) if point.planes else variables


def _is_tilted(dual: Lagrangian, bounds: Interval) -> Tensor:
    return dual.is_factor & (bounds.lower <= dual.root.lower) & (bounds.upper >= dual.root.upper)


def best_touch(dual: Lagrangian, weights: Tensor) -> Tensor | None:
    """Where the lines of curves should be tightest at the root: at the minimiser, which they move.

    None if there are only rectifiers. This is Frank and Wolfe's iteration.
    """
    if dual.is_rectifier.all():
        return None
    bounds = dual.root
    touch = bounds.centre.expand(len(weights), -1)
    for step in range(_TOUCH_STEPS):
        point = dual.point(bounds, weights, touch if step else None)
        point = dual.anchored(point, bounds, point.anchors)
        found = dual.forward(point, bounds, dual.backward(point, bounds), point.anchors)
        touch = touch.lerp(found.neurons.nan_to_num(0.0), 2 / (step + 3))
    return touch


def ascend(
    dual: Lagrangian,
    bounds: Interval,
    start: Point,
    steps: int,
    variables: Tensor | None = None,
    clauses: Clauses | None = None,
    pace: Tensor | float = 1.0,
) -> tuple[Point, BestPoint]:
    """The best point that Adam finds. It stops early once every value is positive."""
    unstable = dual.is_unstable(bounds)
    tunes_slope = unstable.to(bounds.lower.dtype)
    tunes_multiplier = 1 - tunes_slope
    # Only a bound that a split has moved needs a multiplier.
    least = dual.leaks.where(unstable, torch.where(bounds.lower > dual.root.lower, -1e30, 0.0))
    most = torch.where(bounds.upper < dual.root.upper, 1e30, 0.0).masked_fill(unstable, 1).to(least)
    if start.planes:
        is_tilted = _is_tilted(dual, bounds)
        least, most = least.masked_fill(is_tilted, -1), most.masked_fill(is_tilted, 1)
        tunes_multiplier = tunes_multiplier.masked_fill(is_tilted, 0)

    def at(variables: Tensor, weights: Tensor, anchors: Tensor) -> Point:
        slope = start.lower_slope.lerp(variables, tunes_slope)
        point = replace(
            start, lower_slope=slope, multiplier=variables * tunes_multiplier, weights=weights
        )
        if start.planes:
            point = replace(point, tilts=variables.where(is_tilted, start.tilts))
        return dual.anchored(point, bounds, anchors)

    variables = (variables_of(dual, start, bounds) if variables is None else variables).clamp(
        least, most
    )
    weights, anchors, drift = start.weights, start.anchors, torch.zeros_like(start.anchors)
    mean, square = torch.zeros_like(variables), torch.zeros_like(variables)
    is_joint = clauses is not None and bool((clauses.members.sum(1) > 1).any())
    for step in range(steps + 1):
        point = at(variables, weights, anchors)
        back = dual.backward(point, bounds)
        value = back.value if clauses is None else back.value - weights @ clauses.limits
        if step == 0:
            state, best, coefficients = (variables, weights, anchors), value, back.coefficients
            size = coefficients.abs()
            first = value
            rate = pace * (_MULTIPLIER_RATE * (size + size.mean(1, keepdim=True))).lerp(
                size.new_tensor(_SLOPE_RATE), tunes_slope
            )
            if start.planes:
                rate = torch.where(is_tilted, pace * _TILT_RATE, rate)
        else:
            better = (value > best).to(variables.dtype)[:, None]
            state = (
                state[0].lerp(variables, better),
                state[1].lerp(weights, better) if is_joint else weights,
                state[2].lerp(anchors, better),
            )
            best, coefficients = best.maximum(value), coefficients.lerp(back.coefficients, better)
        if step and (step == steps or bool((best > 0).all())):
            break
        found = dual.forward(point, bounds, back, drift)
        if step == 0:
            inputs, neurons = found.inputs, found.neurons
        else:
            share = max(1 / (step + 1), _LEAST_SHARE)
            inputs, neurons = inputs.lerp_(found.inputs, share), neurons.lerp_(found.neurons, share)
        # At zero, a multiplier meets the bound on the side that z lies towards.
        slack = found.neurons - bounds.centre
        side = point.multiplier.add(slack, alpha=1e-20).sign_()
        slack.addcmul_(side, bounds.radius, value=-1)
        gradient = slack.lerp_(back.coefficients.relu().mul_(found.neurons), tunes_slope)
        if start.planes:
            gradient = dual.tilt_gradient(point, back, found.neurons).where(is_tilted, gradient)
        mean.lerp_(gradient, _MEAN_SHARE)
        square.lerp_(gradient.square_(), _SQUARE_SHARE)
        filled = [1 - (1 - share) ** (step + 1) for share in (_MEAN_SHARE, _SQUARE_SHARE)]
        length = _DECAY**step * filled[1] ** 0.5 / filled[0]
        variables = variables.addcmul(mean * rate, inverse_root(square), value=length)
        variables = variables.nan_to_num_(0.0).clamp_(least, most)
        anchors, drift = found.anchors.nan_to_num(0.0), found.drift
        if clauses is not None and is_joint:
            excess, shift = found.outputs - clauses.limits, _WEIGHT_RATE * _WEIGHT_DECAY**step
            weights = reweighted(weights, excess, clauses.members, shift)
    tensions = dual.tensions(point, back)
    return at(*state), BestPoint(best, best - first, coefficients, inputs, neurons, tensions)
