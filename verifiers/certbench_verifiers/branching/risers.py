"""Splits a staircase at a riser, so that each half knows its side.

The halves end at neighbouring floats, and a real number between those belongs to the half whose
level it has. So where a staircase f reads x, a subproblem's bounds l and u mean that
f(l) ≤ f(x) ≤ f(u), and that x is less than one float outside them.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from certbench_verifiers.bounds.undecided import Undecided
from certbench_verifiers.numerics.interval import Interval
from certbench_verifiers.numerics.rounding import step_down, step_up
from certbench_verifiers.operations.graph import Graph
from certbench_verifiers.operations.staircase import Staircase


def cuts_of(undecided: Undecided, bounds: Interval, usual: Tensor) -> tuple[Tensor, Tensor]:
    """Where each value's first half would end, and where its second would start."""
    ends, starts = usual.clone(), usual.clone()
    for site in undecided.sites.values():
        if isinstance(site.activation, Staircase):
            own = Interval(bounds.lower[:, site.span], bounds.upper[:, site.span])
            for places, cut in zip((ends, starts), site.activation.cut(own), strict=True):
                places[:, site.span] = usual[:, site.span].where(cut.isnan(), cut)
    return ends, starts


def assuming(
    graph: Graph, undecided: Undecided, bounds: Interval, dtype: torch.dtype
) -> tuple[Graph, Interval]:
    """The graph with each staircase held to the subproblems' levels, and closed bounds for them."""
    nodes, lower, upper = list(graph.nodes), bounds.lower.clone(), bounds.upper.clone()
    for index, site in undecided.sites.items():
        if isinstance(staircase := site.activation, Staircase):
            low, high = bounds.lower[:, site.span], bounds.upper[:, site.span]
            levels = (
                site.put(end.new_full((len(end), site.size), free), staircase(end)).to(dtype)
                for end, free in [(low, -math.inf), (high, math.inf)]
            )
            held = replace(staircase, levels=Interval(*levels))
            nodes[index] = replace(nodes[index], operation=held)
            lower[:, site.span], upper[:, site.span] = step_down(low), step_up(high)
    is_changed = tuple(nodes) != graph.nodes  # a new graph would work out its properties again
    changed = replace(graph, nodes=tuple(nodes)) if is_changed else graph
    return changed, Interval(lower, upper) & undecided.root
