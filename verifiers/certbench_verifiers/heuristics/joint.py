"""Refutes a conjunction through a weighted sum of its rows, where no single row would do."""

import torch
from torch import Tensor

from certbench_verifiers.bounds.propagation import LinearBound
from certbench_verifiers.numerics.interval import Interval

_STEPS, _RATE, _DECAY = 8, 0.3, 0.7  # enough to balance a few rows, at a small share of a bound


def reweighted(weights: Tensor, excess: Tensor, members: Tensor | float, rate: float) -> Tensor:
    """Move weight towards the rows of the clause that are furthest past their limits."""
    lead = (excess - (weights * excess).sum(1, keepdim=True)) * members
    moved = (weights + rate * (lead / lead.abs().amax(1, keepdim=True)).nan_to_num(0.0)).relu()
    return moved / moved.sum(1, keepdim=True)


def joint_weights(linear: LinearBound, boxes: Interval, rows: Tensor, limits: Tensor) -> Tensor:
    """Weights on `rows` (boxes × a clause's rows) whose linear bounds sum to about the highest."""
    dtype, everyone = linear.offset.dtype, torch.arange(len(rows), device=rows.device)[:, None]
    coefficients = linear.coefficients[everyone, rows]
    slopes = coefficients * boxes.radius.to(dtype)[:, None]
    middle = (coefficients * boxes.centre.to(dtype)[:, None]).sum(2)
    middle += (linear.offset - limits.to(dtype)).gather(1, rows)
    alone, first = (middle - slopes.abs().sum(2)).max(1, keepdim=True)
    best = torch.zeros_like(middle).scatter_(1, first, 1.0)
    weights = best.lerp(torch.full_like(best, 1 / best.shape[1]), 0.5)
    for step in range(_STEPS):
        corner = (weights[..., None] * slopes).sum(1, keepdim=True).sign()
        excess = middle - (slopes * corner).sum(2)
        value = (weights * excess).sum(1, keepdim=True)
        best, alone = weights.where(value > alone, best), value.fmax(alone)
        weights = reweighted(weights, excess, 1.0, _RATE * _DECAY**step)
    return best
