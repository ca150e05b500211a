"""Rewrites a graph of many tiny nodes, such as a controller and its plant, in a few wider ones."""

from operator import itemgetter

import torch
from torch import Tensor

from certbench_verifiers.numerics.interval import Interval
from certbench_verifiers.operations.activation import Activation
from certbench_verifiers.operations.affine import Blocks
from certbench_verifiers.operations.base import Affine
from certbench_verifiers.operations.graph import Graph, Node
from certbench_verifiers.operations.rewriting import with_squares
from certbench_verifiers.operations.smooth import Square
from certbench_verifiers.operations.units import Combinations, TooLargeError, Units


def condensed(graph: Graph, box: Interval) -> Graph | None:
    """A graph whose bounds hold for this float64 one, but only within the box.

    Between activations there is one affine node, activations of one kind and depth share a node,
    and sums of squares are diagonalised. None if the graph does not allow it.
    """
    graph = with_squares(graph)
    if not all(isinstance(node.operation, Affine | Activation) for node in graph.nodes[1:]):
        return None
    try:
        units, outputs = _in_units(graph, box)
    except TooLargeError:
        return None
    inputs = graph.nodes[0].size
    nodes, members = [Node(None, (), inputs)], {0: torch.arange(1, 1 + inputs)}
    for group in _layers(units, outputs):
        nodes.append(_affine_node(units.arguments[group], members))
        nodes.append(Node(units.operations[group[0]], (len(nodes) - 1,), len(group)))
        members[len(nodes) - 1] = group
    return Graph((*nodes, _affine_node(outputs, members)))


def _in_units(graph: Graph, box: Interval) -> tuple[Units, Combinations]:
    activations = [node for node in graph.nodes if isinstance(node.operation, Activation)]
    squares = sum(node.size for node in activations if isinstance(node.operation, Square))
    units = Units(box, sum(node.size for node in activations) + squares)
    values = [units.inputs]
    # Nodes that only add up squares, none of them twice. Nothing else has read them yet.
    sums: set[int] = set()

    def settle(index: int) -> Combinations:
        if index in sums:
            sums.remove(index)
            rows = range(graph.nodes[index].size)
            parts = [units.diagonalised(values[index][row : row + 1]) for row in rows]
            values[index] = Combinations(
                torch.cat([part.weights for part in parts]),
                torch.cat([part.doubt for part in parts]),
            )
        return values[index]

    for index, node in enumerate(graph.nodes[1:], start=1):
        operation = node.operation
        if isinstance(operation, Activation):
            values.append(units.activated(operation, settle(node.sources[0])))
            if isinstance(operation, Square):
                sums.add(index)
            continue
        assert isinstance(operation, Affine)
        varying = [source for source in node.sources if values[source].weights[:, 1:].any()]
        if all(source in sums and graph.uses[source] == 1 for source in varying):
            value = units.through(operation, [values[source] for source in node.sources])
            if value.weights[:, 1:].count_nonzero(0).le(1).all():
                values.append(value)
                sums.add(index)
                continue
        values.append(units.through(operation, [settle(source) for source in node.sources]))
    return units, settle(graph.output)


def _layers(units: Units, outputs: Combinations) -> list[Tensor]:
    """The activations that the outputs need, grouped by kind, and each as late as it can be."""
    reads = (units.arguments.weights != 0).numpy()
    heights = (outputs.weights != 0).any(0).long().numpy()  # zero where nothing needs a unit
    groups: dict[tuple[int, object], list[int]] = {}
    for unit, operation in reversed(list(enumerate(units.operations))):
        if operation is not None and (height := int(heights[unit])):
            heights[reads[unit]] = heights[reads[unit]].clip(min=height + 1)
            kind = type(operation), *vars(operation).values()
            groups.setdefault((-height, kind), []).append(unit)
    return [torch.tensor(groups[key]) for key in sorted(groups, key=itemgetter(0))]


def _affine_node(values: Combinations, members: dict[int, Tensor]) -> Node:
    blocks = {node: values.weights[:, group] for node, group in members.items()}
    blocks = {node: block for node, block in blocks.items() if block.any()} or {0: blocks[0]}
    bias, sizes = values.weights[:, 0], tuple(block.shape[1] for block in blocks.values())
    operation = Blocks.within(values.doubt, torch.cat(list(blocks.values()), 1), bias, sizes)
    return Node(operation, tuple(blocks), len(bias))
