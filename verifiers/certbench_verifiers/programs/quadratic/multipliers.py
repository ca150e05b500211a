"""The weights λ of the propagation gap that keep the program convex (the paper's Theorem 1)."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np
import torch
from scipy import linalg, sparse

from certbench.sdk import Deadline, Floats, UnsupportedError
from certbench_verifiers.bounds.rounding import gamma
from certbench_verifiers.network.graph import Graph
from certbench_verifiers.network.operations.piecewise import Rectifier
from certbench_verifiers.programs.definite import is_semidefinite
from certbench_verifiers.programs.layers import Layers, count_neurons, layers_of

# The share of each square in the objective that the proof of convexity leaves unused.
CURVATURE = 1e-4
_ACCURACY = 1e-4
_MOST_VARIABLES = 20_000
_MOST_FACTORED = 6_000


@dataclass(frozen=True, eq=False)
class Multipliers:
    """One number for each layer. All scale with the weight of ‖x − x̃‖² in the objective."""

    values: Floats
    limits: Floats  # no convex choice exceeds these

    def scaled(self, factor: float) -> Multipliers:
        return Multipliers(factor * self.values, factor * self.limits)


def checked_layers(graph: Graph) -> Layers:
    """The graph's matrices, unless the test of convexity would be too large."""
    variables = graph.nodes[0].size + count_neurons(graph)
    widths = [node.size for node in graph.nodes if isinstance(node.operation, Rectifier)]
    factored = variables - max([graph.nodes[0].size, *widths])
    if variables > _MOST_VARIABLES or factored > _MOST_FACTORED:
        raise UnsupportedError(
            f"qprel takes {_MOST_VARIABLES} inputs and neurons, and {_MOST_FACTORED} outside the "
            f"widest layer; this network has {variables} and {factored}"
        )
    return layers_of(graph)


def per_neuron(layers: Layers, values: Floats) -> Floats:
    return np.repeat(values, np.diff(layers.edges))


def is_convex(layers: Layers, values: Floats, input_weight: float = 1.0) -> bool:
    """Proves that (1 − CURVATURE)·(input_weight·‖x‖² + Σ λ·h²) − Σ λ·h·(weight·v) is convex.

    No layer reads itself, so the widest one's block D of the Hessian is diagonal. The Hessian
    [[A, B], [Bᵀ, D]] is then semidefinite exactly if A − B·D⁻¹·Bᵀ is, which is much smaller.
    """
    if not layers.neurons:
        return True
    multipliers = per_neuron(layers, values)
    squares = np.r_[np.full(layers.inputs, input_weight), multipliers]
    if not np.all((squares > 1e-80) & (squares < 1e80)):
        return False
    diagonal = 2 * (1 - CURVATURE) * squares
    blank = sparse.csr_array((layers.inputs, len(squares)))
    below = sparse.vstack([blank, sparse.diags_array(multipliers) @ layers.weight], format="csr")
    hessian = sparse.diags_array(diagonal, format="csr") - below - below.T
    widest = max(_blocks(layers), key=lambda block: block.stop - block.start)
    rest = np.delete(np.arange(len(squares)), widest)
    kept, border = hessian[rest][:, rest], hessian[rest][:, widest]
    schur = kept.toarray() - _gram(border @ sparse.diags_array(diagonal[widest] ** -0.5))
    # For any positive w, xᵀEx ≥ −Σ xᵢ²·(|E|·w)ᵢ/wᵢ. This w evens out the scales of the layers.
    even = diagonal[rest] ** -0.5
    sums = abs(kept) @ even + abs(border) @ ((abs(border).T @ even) / diagonal[widest])
    error = gamma(2 * len(squares) + 32, torch.float64) * sums / even
    return bool(is_semidefinite(torch.from_numpy(schur), torch.from_numpy(error)))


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


def _gram(matrix: sparse.csr_array) -> Floats:
    """matrix·matrixᵀ, by dense products on a few columns at a time."""
    columns, gram = matrix.tocsc(), np.zeros((matrix.shape[0],) * 2)
    for start in range(0, matrix.shape[1], 512):
        part = columns[:, start : start + 512].tocsr()
        used = np.flatnonzero(np.diff(part.indptr))
        dense = part[used].toarray()
        gram[np.ix_(used, used)] += dense @ dense.T
    return gram


def _squared_norm(matrix: sparse.csr_array) -> float:
    if not matrix.count_nonzero():
        return 0.0
    gram = _gram(matrix if matrix.shape[0] <= matrix.shape[1] else matrix.T)
    return float(linalg.eigvalsh(gram, subset_by_index=[len(gram) - 1] * 2)[0])
