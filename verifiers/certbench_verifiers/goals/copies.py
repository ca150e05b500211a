"""Finds two copies of a network in a graph, and rewrites it to bound their difference.

The copies may be two networks, two branches of one, or the blocks of its matrices, and their
weights may differ a little. They show as *twins*: neurons that agree wherever the copies' inputs
do. The rewritten graph computes the same whichever neurons are paired, so no proof rests on that.
"""

from collections import defaultdict
from dataclasses import fields

import numpy as np
import torch
from torch import Tensor

from certbench.sdk import Floats, Indices, Variable
from certbench_verifiers.goals.goal import Goal
from certbench_verifiers.operations.activation import Activation
from certbench_verifiers.operations.base import Affine, Nonlinear
from certbench_verifiers.operations.graph import Graph, Node
from certbench_verifiers.operations.maximum import Maximum
from certbench_verifiers.operations.paired import Paired, Pairing
from certbench_verifiers.operations.product import Product
from certbench_verifiers.operations.secants import has_secants
from certbench_verifiers.operations.translation import Builder, as_primitive

_NEARNESS = 0.1  # how far apart twins may be, as a share of how much they vary
_LEAST_SHARE = 0.5  # of all neurons; fewer twins are chance
_MOST_NEURONS = 16_000  # the cost of their bounds grows with the square

_Layer = tuple[int, ...]  # nodes with the same function, at the same depth


def has_copies(goal: Goal) -> bool:
    return goal.diagonal is not None and bool(_twins(goal.precise_graph, goal.diagonal))


def _twins(graph: Graph, diagonal: Floats) -> dict[_Layer, Indices]:
    """For each layer, 2 × pairs: positions in its nodes, laid end to end. Empty without copies."""
    layers: dict[tuple[object, ...], list[int]] = defaultdict(list)
    values = [torch.from_numpy(diagonal)]
    marks: dict[int, Tensor] = {}  # what tells neurons apart: before a ReLU makes many of them zero
    for index, node in enumerate(graph.nodes[1:], start=1):
        operation, source = node.operation, node.sources[0]
        if not isinstance(operation, Affine | Nonlinear | Product):
            return {}  # it has no bounds
        values.append(operation(*(values[number] for number in node.sources)))
        if isinstance(operation, Maximum):
            layers[graph.depths[index], operation.windows.shape[1]].append(index)
            marks[index] = operation(marks.get(source, values[source]))
        elif has_secants(operation):
            kind = type(operation), *(getattr(operation, field.name) for field in fields(operation))
            layers[graph.depths[index], *kind].append(index)
            marks[index] = values[source]
    twins, neurons = {}, sum(graph.nodes[index].size for index in marks)
    for layer in layers.values():
        joined = torch.cat([marks[index] for index in layer], 1)
        if joined.shape[1] > 1 and (pairs := _mutually_nearest(joined.T)).size:
            twins[tuple(layer)] = pairs
    return twins if sum(pairs.size for pairs in twins.values()) >= _LEAST_SHARE * neurons else {}


def _mutually_nearest(neurons: Tensor) -> Indices:
    from scipy.spatial import KDTree  # slow to import, and seldom needed

    points = neurons.nan_to_num(0.0).clamp(-1e100, 1e100).numpy()
    own, reach = np.arange(len(points)), _NEARNESS * points.std(1) + 1e-9 * abs(points).max(1)
    distances, nearest = KDTree(points).query(points, 2, p=np.inf, distance_upper_bound=reach.max())
    other = np.where(nearest[:, 0] == own, nearest[:, 1], nearest[:, 0]).clip(None, own[-1])
    is_first = (distances[:, 1] <= reach) & (other[other] == own) & (own < other)
    return np.stack([own[is_first], other[is_first]])


def by_differences(goal: Goal) -> Goal | None:
    """The same goal with `Paired` activations, if it has copies."""
    if goal.diagonal is None:
        return None
    graph = goal.precise_graph
    twins = _twins(graph, goal.diagonal)
    if not 0 < sum(pairs.size for pairs in twins.values()) <= _MOST_NEURONS:
        return None
    builder, nodes = Builder(graph.nodes[0].size), graph.nodes
    values, layers = {0: builder.input}, {index: layer for layer in twins for index in layer}
    # In this order, the sources of a whole layer are ready before any node of it is needed.
    for index in sorted(
        range(1, len(nodes)),
        key=lambda i: (graph.depths[i], not isinstance(nodes[i].operation, Nonlinear)),
    ):
        operation = nodes[index].operation
        assert operation is not None
        if index not in layers:
            sources = [values[source] for source in nodes[index].sources]
            values[index] = builder.add(as_primitive(operation), sources, (nodes[index].size,))
        elif index not in values:
            assert isinstance(operation, Activation | Maximum)
            layer = layers[index]
            arguments = [_arguments(builder, nodes[own], values) for own in layer]
            results, places = _paired(builder, operation, arguments, twins[layer])
            ends = np.cumsum([nodes[member].size for member in layer])
            for member, own in zip(layer, np.split(places, ends[:-1]), strict=True):
                values[member] = builder.take(results, own)
    return goal.with_graph(builder.translated(values[graph.output]))


def _arguments(builder: Builder, node: Node, values: dict[int, Variable]) -> Variable:
    """Neurons × what each reads."""
    source = values[node.sources[0]]
    if isinstance(node.operation, Maximum):
        return builder.take(source, node.operation.windows.numpy())
    return Variable(source.node, (node.size, 1))


def _paired(
    builder: Builder, function: Activation | Maximum, arguments: list[Variable], pairs: Indices
) -> tuple[Variable, Indices]:
    """The function's results, and where each stands among them.

    Second twins come first. So results are always moved before a convolution reads them, and
    `Paired` never meets its patches.
    """
    sizes, both = tuple(own.size for own in arguments), pairs[::-1].ravel()
    reads = np.arange(sum(sizes)).reshape(-1, arguments[0].shape[1])

    def on_first(count: int) -> Activation | Maximum:
        return Maximum(torch.tensor(reads[:count])) if isinstance(function, Maximum) else function

    zeros = torch.zeros(3 * reads[pairs[0]].size).double()
    pairing = Pairing(zeros, zeros, 0, torch.tensor(reads[both].ravel()), sizes)
    source = builder.add(as_primitive(pairing), arguments, (len(zeros),))
    results = [builder.add(as_primitive(Paired(on_first(len(both)))), [source], both.shape)]
    if len(single := np.setdiff1d(np.arange(len(reads)), both)):
        source = builder.take(builder.flat(arguments), reads[single])
        results.append(builder.add(as_primitive(on_first(len(single))), [source], single.shape))
    return builder.flat(results), np.argsort(np.r_[both, single])
