"""The same goal in a form that is quicker to bound."""

from dataclasses import replace

import torch
from torch import Tensor

from certbench_verifiers.goals.goal import Condition, Goal
from certbench_verifiers.numerics.interval import Interval
from certbench_verifiers.operations.affine import Blocks, Dense
from certbench_verifiers.operations.condensing import condensed
from certbench_verifiers.operations.graph import Graph
from certbench_verifiers.operations.rewriting import with_squares

# Condensing repays itself on a graph of many tiny nodes. On a larger one, its matrices cost more.
_FEWEST_NODES, _MOST_VALUES_PER_NODE, _MOST_VALUES = 20, 16, 4096


def on_condensed_graph(goal: Goal) -> Goal:
    """The goal itself, unless its nodes cost more to call than to compute."""
    graph, boxes = goal.precise_graph, goal.outer_boxes()
    if graph.total_size > _MOST_VALUES:
        return goal
    squared = with_squares(graph)  # as condensing writes products
    most_values = min(_MOST_VALUES_PER_NODE * len(squared.nodes), _MOST_VALUES)
    if len(squared.nodes) < _FEWEST_NODES or squared.total_size > most_values:
        return goal
    hull = Interval(boxes.lower.amin(0).cpu(), boxes.upper.amax(0).cpu())
    if (rewritten := condensed(graph, hull)) is None:
        return goal
    # The node before the rows is no longer the one that they pick their values from.
    none = torch.zeros_like(goal.condition.sole_value)
    condition = replace(goal.condition, sole_value=none, sole_sign=none)
    return replace(goal.with_graph(rewritten), condition=condition)


def with_clauses(goal: Goal, clauses: Tensor) -> Goal:
    """Only these clauses, in this order, and their rows. Every other node stays as it is."""
    whole, (*nodes, last) = goal.condition, goal.precise_graph.nodes
    assert isinstance(last.operation, Dense | Blocks)
    rows, renumbered = whole.clauses[clauses].unique(return_inverse=True)
    last = replace(last, operation=last.operation.keeping(rows.cpu()), size=len(rows))
    condition = Condition(
        whole.limits[:, rows],
        whole.strict[rows],
        renumbered,
        whole.sole_value[rows],
        whole.sole_sign[rows],
    )
    return replace(goal.with_graph(Graph((*nodes, last))), condition=condition)
