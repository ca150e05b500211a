"""A proof, in floating point, that a symmetric matrix is positive semidefinite."""

import torch
from torch import Tensor

from certbench_verifiers.numerics.rounding import gamma


def is_semidefinite(matrix: Tensor, error: Tensor) -> Tensor:
    """Whether every symmetric matrix near this one (float64, batched) is semidefinite.

    Near means that the difference E has xᵀEx ≥ −Σ errorᵢ·xᵢ². The row sums of a bound on |E| will
    do. Only the lower triangle is read.

    If Cholesky's method runs through on A, its factor is exact for A + Δ with
    |Δᵢⱼ| ≤ γ·√(aᵢᵢ·aⱼⱼ) / (1 − γ) (Higham, theorem 10.5). Then xᵀΔx ≤ n·γ′·Σ aᵢᵢ·xᵢ², so taking
    that much off the diagonal beforehand pays for it, however differently the rows are scaled.
    """
    size, shifted = matrix.shape[-1], matrix.clone()
    diagonal = shifted.diagonal(dim1=-2, dim2=-1)
    # The 1e-100 pays for underflow, as the check below keeps the entries moderate.
    diagonal -= size * gamma(4 * size + 16, torch.float64) * diagonal.abs() + 2 * error + 1e-100
    factor, failure = torch.linalg.cholesky_ex(shifted)
    pivots = factor.diagonal(dim1=-2, dim2=-1)
    return (failure == 0) & (pivots > 0).all(-1) & (diagonal < 1e100).all(-1)
