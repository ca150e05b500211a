"""A ReLU network as sparse matrices over its inputs and its neurons. Proofs rest on it."""

import itertools
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np
import torch
from scipy import sparse

from certbench.sdk import Floats, Indices, UnsupportedError, is_moderate
from certbench_verifiers.bounds.propagation import Propagation
from certbench_verifiers.numerics.batches import BatchSizes
from certbench_verifiers.operations.base import Affine
from certbench_verifiers.operations.convolution import Convolution
from certbench_verifiers.operations.graph import Graph
from certbench_verifiers.operations.piecewise import Rectifier
from certbench_verifiers.operations.smooth import Smooth
from certbench_verifiers.programs.float64 import UNDERFLOW, gamma64


@dataclass(frozen=True, eq=False)
class Layers:
    """The variables v are the inputs, then every neuron's relu(z), where z = weight·v + bias.

    The graph's outputs are rows·v + row_bias. A neuron reads only earlier layers, any of them:
    a shortcut is one more block, and so is a leak, as leaky(z) = a·z + (1 − a)·relu(z).

    Multiplying out the graph's matrices rounds. So these numbers, taken as exact, define a network
    of their own, and `drift` bounds how far that is from the graph. Prove things of this one, with
    the drift to spare.
    """

    inputs: int
    edges: tuple[int, ...]  # layer i is the neurons from edges[i] up to edges[i + 1]
    sources: tuple[int, ...]  # for each layer, the graph's node that holds its z
    weight: sparse.csr_array  # (neurons, inputs + neurons)
    bias: Floats
    rows: sparse.csr_array  # (outputs, inputs + neurons)
    row_bias: Floats
    # For z and then the rows, with the bias last: bounds on the true entries' magnitudes, and on
    # the stored ones' errors once multiplied by `relative_error`.
    majorant: sparse.csr_array
    relative_error: float

    @property
    def neurons(self) -> int:
        return len(self.bias)

    @cached_property
    def layers(self) -> list[slice]:
        return [slice(*pair) for pair in itertools.pairwise(self.edges)]

    @cached_property
    def depths(self) -> Indices:
        """For each variable, the number of its layer. The inputs' is 0."""
        return np.repeat(np.arange(len(self.edges)), [self.inputs, *np.diff(self.edges)])

    def stacked(self) -> tuple[sparse.csr_array, Floats]:
        """The matrix and the bias of every z, and then of every row."""
        matrix = sparse.vstack([self.weight, self.rows], format="csr")
        return matrix, np.r_[self.bias, self.row_bias]

    def drift(self, input_magnitudes: Floats) -> tuple[Floats, Floats]:
        """How far each z, and each row, can be from the graph's, on inputs no larger than given."""
        size = np.r_[input_magnitudes, np.zeros(self.neurons), 1.0]
        drift, spare = np.zeros_like(size), 1 + gamma64(2 * len(size) + 16)

        def error(block: sparse.csr_array) -> Floats:
            return spare * (block @ (drift + self.relative_error * size)) + UNDERFLOW

        for layer in self.layers:
            block = self.majorant[layer]
            own = slice(self.inputs + layer.start, self.inputs + layer.stop)
            drift[own], size[own] = error(block), spare * (block @ size) + UNDERFLOW
        if not np.isfinite(size).all():
            raise UnsupportedError("the network's values may overflow")
        return drift[self.inputs : -1], error(self.majorant[self.neurons :])

    def neuron_bounds(self, propagation: Propagation, region: int = 0) -> tuple[Floats, Floats]:
        """Bounds on this network's z over one region, from the engine's bounds on the graph."""
        magnitudes = propagation.region.hull.magnitude[region].double().cpu().numpy()
        drift = self.drift(magnitudes)[0]
        lower, upper = np.empty(self.neurons), np.empty(self.neurons)
        for layer, source in zip(self.layers, self.sources, strict=True):
            interval = propagation.intervals[source]
            lower[layer] = interval.lower[region].detach().cpu().numpy()
            upper[layer] = interval.upper[region].detach().cpu().numpy()
        return np.nextafter(lower - drift, -np.inf), np.nextafter(upper + drift, np.inf)


def chords(lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
    """The slope and offset of a line above each undecided ReLU, and zeros for the others."""
    slope, offset = np.zeros((2, len(lower)))
    own = ~((lower >= 0) | (upper <= 0))  # so that a NaN settles nothing
    low, high = lower[own], upper[own]
    slope[own] = high / (high - low)
    # relu(z) − slope·z is convex, so it peaks at an end, whatever the slope was rounded to.
    peak = np.maximum(-slope[own] * low, (1 - slope[own]) * high)
    offset[own] = peak * (1 + gamma64(8)) + UNDERFLOW
    return slope, offset


def count_neurons(graph: Graph) -> int:
    """Refuses other activations. It is quick, so a method can ask before it builds anything."""
    for node in graph.nodes[1:]:
        if not isinstance(other := node.operation, Affine | Rectifier):
            name = other.function.name if isinstance(other, Smooth) else type(other).__name__
            raise UnsupportedError(
                f"this method takes ReLU and leaky ReLU only, not {name.title()}"
            )
    return sum(node.size for node in graph.nodes if isinstance(node.operation, Rectifier))


def count_connections(graph: Graph) -> int:
    return sum(
        node.size * node.operation.fan[0]
        for node in graph.nodes
        if isinstance(node.operation, Affine)
    )


def layers_of(graph: Graph) -> Layers:
    """From a float64 graph on the CPU."""
    inputs = graph.nodes[0].size
    width = inputs + count_neurons(graph) + 1
    # Each node as a matrix on (v, 1), and the same product of absolute values.
    values = [sparse.eye_array(inputs, width, format="csr")]
    majorants, edges, sources, roundings = list(values), [0], [], 0
    for node in graph.nodes[1:]:
        operation = node.operation
        if isinstance(operation, Rectifier):
            own = sparse.eye_array(node.size, width, k=inputs + edges[-1], format="csr")
            edges.append(edges[-1] + node.size)
            sources.append(source := node.sources[0])
            leak = operation.leak
            value = (1 - leak) * own + leak * values[source] if leak else own
            majorant = (1 - leak) * own + abs(leak) * majorants[source] if leak else own
            roundings += 4
        else:
            assert isinstance(operation, Affine)
            value, majorant = (
                sparse.csr_array(
                    (bias.numpy(), np.full(node.size, width - 1), np.arange(node.size + 1)),
                    (node.size, width),
                )
                for bias in (operation.bias, operation.bias_magnitude)
            )
            for source, matrix in zip(
                node.sources, _matrices(operation, graph.widest), strict=True
            ):
                value = value + matrix @ values[source]
                majorant = majorant + abs(matrix) @ majorants[source]
            roundings += operation.fan[0] + operation.roundings + len(node.sources) + 2
        _check_moderate(majorant.data)
        values.append(value)
        majorants.append(majorant)
    chosen = [*sources, graph.output]
    stacked, majorant = (
        sparse.vstack([part[i] for i in chosen], format="csr") for part in (values, majorants)
    )
    matrix, bias, neurons = stacked[:, :-1], stacked[:, [width - 1]].toarray()[:, 0], edges[-1]
    error = gamma64(2 * roundings + 8)
    return Layers(
        inputs,
        tuple(edges),
        tuple(sources),
        matrix[:neurons],
        bias[:neurons],
        matrix[neurons:],
        bias[neurons:],
        majorant * (1 + 2 * error),
        error,
    )


def _check_moderate(numbers: Floats) -> None:
    if not is_moderate(numbers):
        raise UnsupportedError("the weights are too large or too small to be multiplied out")


def _matrices(operation: Affine, widest: int) -> list[sparse.csr_array]:
    """The exact matrix for each source, (the node's size, the source's size)."""
    if isinstance(operation, Convolution) and len(operation.bias) == prod(operation.output_shape):
        matrices = [_convolution_matrix(operation)]
    else:
        at_once = BatchSizes(operation.bias.device).matrix_rows(widest)
        chunks = torch.arange(len(operation.bias))[None].split(at_once, 1)
        parts = [[sparse.csr_array(p[0].numpy()) for p in operation.rows(c)] for c in chunks]
        matrices = [sparse.vstack(column, format="csr") for column in zip(*parts, strict=True)]
    for matrix in matrices:
        _check_moderate(matrix.data)
    return matrices


def _convolution_matrix(operation: Convolution) -> sparse.csr_array:
    """For one image. Unfolding the pixels' numbers (0 is padding) gives each weight's column."""
    size, weight = prod(operation.input_shape), operation.weight.flatten(1)
    positions = torch.arange(1, size + 1, dtype=torch.float64).view(1, *operation.input_shape)
    windows = torch.nn.functional.unfold(positions, *operation.window).long()
    columns = windows.view(operation.groups, weight.shape[1], -1).mT
    columns = columns.repeat_interleave(len(weight) // operation.groups, 0).flatten(0, 1)
    values = weight.repeat_interleave(windows.shape[2], 0)
    kept = (columns > 0) & (values != 0)
    parts = values[kept].numpy(), (columns[kept] - 1).numpy(), np.r_[0, kept.sum(1).cumsum(0)]
    return sparse.csr_array(parts, (len(columns), size))
