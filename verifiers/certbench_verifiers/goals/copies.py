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
from certbench_verifiers.operations.base import Nonlinear
from certbench_verifiers.operations.graph import Graph
from certbench_verifiers.operations.paired import Paired, Pairing
from certbench_verifiers.operations.rewriting import without_maxima
from certbench_verifiers.operations.secants import has_secants
from certbench_verifiers.operations.translation import Builder, as_primitive

_NEARNESS = 0.1  # how far apart twins may be, as a share of how much they vary
_LEAST_SHARE = 0.5  # of all neurons; fewer twins are chance
_MOST_NEURONS = 16_000  # the cost of their bounds grows with the square

_Layer = tuple[int, ...]  # nodes with the same activation, at the same depth


def has_copies(goal: Goal) -> bool:
    return goal.diagonal is not None and bool(_twins(goal.precise_graph, goal.diagonal))


def _twins(graph: Graph, diagonal: Floats) -> dict[_Layer, Indices]:
    """For each layer, 2 × pairs: positions in its nodes, laid end to end. Empty without copies."""
    layers: dict[tuple[object, ...], list[int]] = defaultdict(list)
    values, neurons = [torch.from_numpy(diagonal)], 0
    for index, node in enumerate(graph.nodes[1:], start=1):
        operation = node.operation
        assert operation is not None
        if has_secants(operation):
            kind = type(operation), *(getattr(operation, field.name) for field in fields(operation))
            layers[graph.depths[index], *kind].append(index)
            neurons += node.size
        values.append(operation(*(values[source] for source in node.sources)))
    twins = {}
    for layer in layers.values():
        arguments = torch.cat([values[graph.nodes[index].sources[0]] for index in layer], 1)
        if arguments.shape[1] > 1 and (pairs := _mutually_nearest(arguments.T)).size:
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
    graph = without_maxima(goal.precise_graph)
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
            assert isinstance(operation, Activation)
            layer = layers[index]
            arguments = [values[nodes[member].sources[0]] for member in layer]
            results, places = _paired(builder, operation, arguments, twins[layer])
            ends = np.cumsum([nodes[member].size for member in layer])
            for member, own in zip(layer, np.split(places, ends[:-1]), strict=True):
                values[member] = builder.take(results, own)
    return goal.with_graph(builder.translated(values[graph.output]))


def _paired(
    builder: Builder, activation: Activation, arguments: list[Variable], pairs: Indices
) -> tuple[Variable, Indices]:
    """The activation's results, and where each stands among them.

    Second twins come first. So results are always moved before a convolution reads them, and
    `Paired` never meets its patches.
    """
    sizes, zeros = tuple(own.size for own in arguments), torch.zeros(3 * pairs.shape[1]).double()
    pairing = Pairing(zeros, zeros, 0, torch.tensor(pairs[::-1].ravel()), sizes)
    source = builder.add(as_primitive(pairing), arguments, (len(zeros),))
    results = [builder.add(as_primitive(Paired(activation)), [source], (pairs.size,))]
    if len(single := np.setdiff1d(np.arange(sum(sizes)), pairs)):
        source = builder.take(builder.flat(arguments), single)
        results.append(builder.add(as_primitive(activation), [source], source.shape))
    return builder.flat(results), np.argsort(np.r_[pairs[1], pairs[0], single])
