"""The weights λ that keep the program convex (the paper's Theorem 1). Proofs rest on it."""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

from certbench.sdk import Deadline, Floats, UnsupportedError
from certbench_verifiers.operations.graph import Graph
from certbench_verifiers.programs.convexity import MOST_FACTORED, gram, proof_size, proves_convex
from certbench_verifiers.programs.layers import Layers, layers_of

# The share of each square in the objective that the proof of convexity leaves unused.
CURVATURE = 1e-4
_ACCURACY = 1e-4  # relative, of λ; each halving costs a factorisation
_MOST_VARIABLES = 20_000  # beyond this, solving takes too long to be of use


@dataclass(frozen=True, eq=False)
class Multipliers:
    """One number for each layer. All scale with the weight of ‖x − x̃‖² in the objective."""

    values: Floats
    limits: Floats  # no convex choice exceeds these


def checked_layers(graph: Graph) -> Layers:
    """The graph's matrices, unless the test of convexity would be too large."""
    variables, factored = proof_size(graph)
    if variables > _MOST_VARIABLES or factored > MOST_FACTORED:
        raise UnsupportedError(
            f"qprel takes {_MOST_VARIABLES} inputs and neurons, and {MOST_FACTORED} outside the "
            f"widest layer; this network has {variables} and {factored}"
        )
    return layers_of(graph)


def per_neuron(layers: Layers, values: Floats) -> Floats:
    return np.repeat(values, np.diff(layers.edges))


def is_convex(layers: Layers, values: Floats, input_weight: float = 1.0) -> bool:
    """Proves that (1 − CURVATURE)·(input_weight·‖x‖² + Σ λ·h²) − Σ λ·h·(weight·v) is convex."""
    if not layers.neurons:
        return True
    multipliers = per_neuron(layers, values)
    squares = np.r_[np.full(layers.inputs, input_weight), multipliers]
    if not np.all((squares > 1e-80) & (squares < 1e80)):
        return False
    blank = sparse.csr_array((layers.inputs, len(squares)))
    below = sparse.vstack([blank, sparse.diags_array(multipliers) @ layers.weight], format="csr")
    return proves_convex(2 * (1 - CURVATURE) * squares, below, layers.depths)


def find_multipliers(layers: Layers, deadline: Deadline, input_weight: float = 1.0) -> Multipliers:
    """Bisects between Theorem 1's limits. The deadline only makes the result less accurate."""
    low, limits = (input_weight * limit for limit in _limits(layers))
    # With shortcuts the lower limit is only a guess. Each layer then yields to those before it.
    shrinking = 0.5 ** np.arange(1, len(low) + 1)
    while not is_convex(layers, low, input_weight):
        low = low * shrinking
        if not np.all((low > 1e-80) & (low < 1e80)):
            raise UnsupportedError("the layers' scales are too far apart for qprel's multipliers")
    high = limits
    while np.any(high - low > _ACCURACY * low) and not deadline.expired:
        middle = (low + high) / 2
        low, high = (middle, high) if is_convex(layers, middle, input_weight) else (low, middle)
    return Multipliers(low, limits)


def _blocks(layers: Layers) -> list[slice]:
    """The variables of the input, and of each layer."""
    edges = [0, *(layers.inputs + edge for edge in layers.edges)]
    return [slice(*pair) for pair in itertools.pairwise(edges)]


def _limits(layers: Layers) -> tuple[Floats, Floats]:
    """For a chain, 2·∏‖Wᵏ‖⁻² and 4ˡ·∏‖Wᵏ‖⁻².

    The upper limit holds with shortcuts too: the Hessian's part on any two layers k < l is
    semidefinite only if λₗ·‖Wₗₖ‖² ≤ 4·λₖ.
    """
    products, limits = np.ones(len(layers.edges)), np.ones(len(layers.edges))
    for number, layer in enumerate(layers.layers, start=1):
        rows = layers.weight[layer]
        norms = np.array([_squared_norm(rows[:, block]) for block in _blocks(layers)[:number]])
        if not norms.any():  # a constant layer is convex with any multiplier
            norms[-1] = 1
        products[number] = 1 / (norms / products[:number]).sum()
        limits[number] = 4 / (norms / limits[:number]).max()
    return 2 * products[1:], limits[1:]


def _squared_norm(matrix: sparse.csr_array) -> float:
    if not matrix.count_nonzero():
        return 0.0
    product = gram(matrix if matrix.shape[0] <= matrix.shape[1] else matrix.T)
    return float(linalg.eigvalsh(product, subset_by_index=[len(product) - 1] * 2)[0])
