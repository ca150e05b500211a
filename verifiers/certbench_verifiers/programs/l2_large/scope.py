"""What is known of a network within one radius of a sample. Proofs rest on it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from certbench.sdk import Ball, Floats, Network
from certbench_verifiers.goals.posing import ball_goal
from certbench_verifiers.programs.clauses import domain_of
from certbench_verifiers.programs.layers import Layers, chords


@dataclass(frozen=True, eq=False)
class Scope:
    """Within `radius` of `centre`, the inputs lie in `box` and each z from `lower` to `upper`."""

    layers: Layers
    centre: Floats  # (inputs,), as is each end of the box
    radius: float
    box: tuple[Floats, Floats]
    lower: Floats  # (neurons,)
    upper: Floats

    @cached_property
    def unstable(self) -> NDArray[np.bool_]:
        return ~(self.active | (self.upper <= 0))  # so that a NaN settles nothing

    @cached_property
    def active(self) -> NDArray[np.bool_]:
        return self.lower >= 0

    @cached_property
    def chord(self) -> tuple[Floats, Floats]:
        return chords(self.lower, self.upper)

    @cached_property
    def input_magnitudes(self) -> Floats:
        return np.maximum(-self.box[0], self.box[1])


def scope_of(ball: Ball, network: Network, layers: Layers) -> Scope:
    domain = domain_of(ball_goal(ball, network, "cpu"), 0, layers)
    centre, box = ball.sample.values.ravel(), (domain.input_lower, domain.input_upper)
    return Scope(layers, centre, ball.epsilon, box, domain.lower, domain.upper)
