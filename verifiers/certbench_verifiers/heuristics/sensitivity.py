"""Estimates of how much each input matters to a box's bound. They only guide the search."""

from collections.abc import Sequence

import torch
from torch import Tensor

from certbench_verifiers.bounds.propagation import LinearBound, Propagation
from certbench_verifiers.branching.box_splitting import shared_out
from certbench_verifiers.operations.base import Affine, unit_rows
from certbench_verifiers.operations.smooth import Square


def moves_of(propagation: Propagation, free: Tensor) -> list[Tensor]:
    """For each node, boxes × free inputs × values: about how far an input's radius moves each."""
    radius = propagation.region.hull.radius
    moves = [radius[:, None] * unit_rows(free, radius)]
    for index, node in enumerate(propagation.graph.nodes[1:-1], start=1):
        sources = [moves[source] for source in node.sources]
        if isinstance(node.operation, Affine):
            moves.append(node.operation.multiply(sources))
        else:
            moves.append(propagation.relaxations[index].carry(sources[0]))
    return moves


def blame_of(
    propagation: Propagation, focus: LinearBound, moves: Sequence[Tensor], kept: Tensor
) -> Tensor:
    """How much of what the relaxations cost each box's bound is owed to each free input.

    Every undecided value's loss is shared out by how far each input moves that value, over the
    share of its width that shrinking has `kept`.
    """
    blame = torch.zeros_like(kept[..., 0])
    for index, relaxation in propagation.relaxations.items():
        node, coefficients = propagation.graph.nodes[index], focus.trace[index]
        if isinstance(node.operation, Square):  # its tangent has been moved to where it matters
            coefficients = coefficients.where(coefficients < 0, coefficients / 10)
        blame += shared_out(relaxation.loss(coefficients), kept * moves[node.sources[0]])
    return blame
