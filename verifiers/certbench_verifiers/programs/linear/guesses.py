"""What a few passes through the network tell of a triangle program. No proof rests on it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from certbench.sdk import Floats, Indices
from certbench_verifiers.programs.clauses import Domain

_ROUNDS = 12  # each costs two passes, and may spare the solver its run
_BISECTIONS = 32  # of a step's binary exponent, from ±32 to about the solver's tolerance


@dataclass(frozen=True, eq=False)
class Corner:
    """Where CROWN's bound on a row is attained: the side of its triangle that each neuron is on."""

    slope: Floats  # (inputs,): of the bound
    on_chord: NDArray[np.bool_]  # (neurons,), as is `on_ramp`, the side h = z
    on_ramp: NDArray[np.bool_]


class Guesses:
    def __init__(self, domain: Domain) -> None:
        self._domain, layers = domain, domain.layers
        lower, upper = domain.lower, domain.upper
        self._chord = np.divide(
            upper, upper - lower, out=(upper > 0).astype(float), where=domain.unstable
        )
        self._blocks = [(layer, layers.weight[layer]) for layer in layers.layers]

    def search(self, rows: Indices, limits: Floats) -> tuple[Corner, bool]:
        """A corner to start from, and whether a feasible point has all rows within their limits.

        This is Frank and Wolfe's iteration: the point is a mean of the corners, and each corner's
        lower lines are those that are tight at the point.
        """
        domain, layers = self._domain, self._domain.layers
        matrix, z, worst = layers.rows[rows], domain.lower + domain.upper, 0
        point, shares = np.zeros(layers.inputs), np.zeros(layers.neurons)
        for step in range(_ROUNDS):
            corner = self._corner(matrix[[worst]].toarray()[0], z > 0)
            point += (lowest_point(domain, corner.slope) - point) * 2 / (step + 2)
            shares += (corner.on_chord - shares) * 2 / (step + 2)
            values, z = self._values(point, shares)
            worst = int((excess := matrix @ values - limits).argmax())
            if excess[worst] < 0 and np.allclose(z, z.clip(domain.lower, domain.upper), atol=1e-9):
                return corner, True
        return self._corner(matrix[[0]].toarray()[0], z > 0), False

    def _corner(self, coefficients: Floats, is_positive: NDArray[np.bool_]) -> Corner:
        inputs = self._domain.layers.inputs
        below = np.where(self._domain.unstable, is_positive, self._chord)
        on_neurons = coefficients[inputs:]
        for layer, block in reversed(self._blocks):
            own = on_neurons[layer]
            coefficients += block.T @ (own * np.where(own < 0, self._chord[layer], below[layer]))
        return Corner(coefficients[:inputs], on_neurons < 0, (on_neurons >= 0) & is_positive)

    def _values(self, point: Floats, shares: Floats) -> tuple[Floats, Floats]:
        """The variables and each z. Each neuron is a share of the way from relu(z) to its chord."""
        domain, layers = self._domain, self._domain.layers
        values, z = np.r_[point, np.zeros(layers.neurons)], np.empty(layers.neurons)
        for layer, block in self._blocks:
            z[layer] = own = block @ values + layers.bias[layer]
            chord = self._chord[layer] * (own - domain.lower[layer].clip(max=0))
            relu = own.clip(min=0)
            values[layers.inputs :][layer] = relu + shares[layer] * (chord - relu)
        return values, z


def lowest_point(domain: Domain, slope: Floats) -> Floats:
    """Where slope·x is least.

    In a sphere it is centre − step·slope, clamped to the box, at the longest step that stays in.
    """
    if domain.sphere is None:
        return np.where(slope < 0, domain.input_upper, domain.input_lower)
    centre, radius = domain.sphere.centre.numpy(), domain.sphere.radius
    low, high = domain.input_lower - centre, domain.input_upper - centre
    direction = -slope * (radius / max(float(np.linalg.norm(slope)), 1e-150))
    exponent = -32.0
    for change in 32 * 0.5 ** np.arange(_BISECTIONS):
        if np.linalg.norm((2 ** (exponent + change) * direction).clip(low, high)) <= radius:
            exponent += change
    return centre + (2**exponent * direction).clip(low, high)
