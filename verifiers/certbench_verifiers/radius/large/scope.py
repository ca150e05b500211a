"""What is known of a network within one radius of a sample."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from certbench.sdk import Ball, Floats, Network
from certbench_verifiers.bounds.propagation import Propagation
from certbench_verifiers.goals.posing import ball_goal
from certbench_verifiers.network.operations.base import Slopes
from certbench_verifiers.programs.layers import Layers


@dataclass(frozen=True, eq=False)
class Scope:
    """Within `radius` of `centre`, the inputs lie in `box` and each z from `lower` to `upper`."""

    layers: Layers
    centre: Floats
    radius: float
    box: tuple[Floats, Floats]
    lower: Floats
    upper: Floats

    @cached_property
    def unstable(self) -> NDArray[np.bool_]:
        return ~(self.active | (self.upper <= 0))  # so that a NaN settles nothing

    @cached_property
    def active(self) -> NDArray[np.bool_]:
        return self.lower >= 0

    @cached_property
    def chord(self) -> tuple[Floats, Floats]:
        """The slope and offset of a line above each unstable ReLU, and zeros for the others."""
        width = np.where(self.unstable, self.upper - self.lower, np.inf)
        # Any slope from the chord's up will do, through (lower, 0) or above it.
        slope = np.maximum(self.upper, 0) / width * (1 + 1e-15)
        return slope, -self.lower * slope * (1 + 1e-15)

    @cached_property
    def input_magnitudes(self) -> Floats:
        return np.maximum(-self.box[0], self.box[1])


def scope_of(ball: Ball, network: Network, layers: Layers) -> Scope:
    goal = ball_goal(ball, network, "cpu")
    boxes = goal.outer_boxes()
    propagation = Propagation(goal.precise_graph, goal.region(boxes), Slopes.ADAPTIVE)
    box = boxes.lower[0].numpy(), boxes.upper[0].numpy()
    lower, upper = layers.neuron_bounds(propagation)
    return Scope(layers, ball.sample.values.ravel(), ball.epsilon, box, lower, upper)
