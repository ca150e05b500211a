"""Moves the tangents of squares from the middle of their range to where the bound is least."""

from collections.abc import Sequence

import torch
from torch import Tensor

from certbench_verifiers.bounds.propagation import LinearBound, Propagation
from certbench_verifiers.bounds.tuning import Tangents
from certbench_verifiers.operations.smooth import Square

_SWEEPS = 8  # the tangents need only be near the minimiser


def best_tangents(
    propagation: Propagation, bound: LinearBound, moves: Sequence[Tensor]
) -> Tangents | None:
    """For a traced bound of one row. None if no square counts positively in it.

    `moves` estimates, for each node, how far each axis moves its values from the box's centre.
    With the squares kept whole, the bound is a convex quadratic, whose tangent plane at its
    minimiser loses nothing.
    """
    nodes = propagation.graph.nodes
    convex = {
        index: (coefficients.relu(), moves[nodes[index].sources[0]])
        for index, coefficients in bound.trace.items()
        if isinstance(nodes[index].operation, Square) and (coefficients > 0).any()
    }
    if not convex:
        return None
    factors, arguments = (torch.cat(part, 2) for part in zip(*convex.values(), strict=True))
    slopes = (moves[0] * bound.coefficients).sum(2)
    point = _minimiser(2 * (arguments * factors) @ arguments.mT, slopes)[..., None]
    return Tangents(
        {index: (point * move).sum(1, keepdim=True) for index, (_, move) in convex.items()}
    )


def _minimiser(hessian: Tensor, slopes: Tensor) -> Tensor:
    """About where slopes·t + tᵀ·hessian·t / 2 is least on [−1, 1]ᵏ, by coordinate descent."""
    # With the boxes last, each step works on whole vectors.
    hessian, gradient = hessian.permute(1, 2, 0).contiguous(), slopes.T.clone()
    point = torch.zeros_like(gradient)
    for _ in range(_SWEEPS):
        for axis, row in enumerate(hessian):
            moved = (point[axis] - gradient[axis] / row[axis]).nan_to_num_(0.0).clamp_(-1, 1)
            gradient.addcmul_(row, moved - point[axis])
            point[axis] = moved
    return point.T
