"""Tests in floating point that a symmetric matrix is semidefinite. Proofs rest on it."""

import torch

from certbench.sdk import Floats
from certbench_verifiers.programs.float64 import TINY, gamma64


def is_semidefinite(matrix: Floats, error: Floats) -> bool:
    """Whether every symmetric matrix near this one, (n, n), is semidefinite. `error` is (n,).

    Near means that the difference E has xᵀEx ≥ −Σ errorᵢ·xᵢ². The row sums of a bound on |E| will
    do. Only the lower triangle is read.

    If Cholesky's method runs through on A, its factor is exact for A + Δ with
    |Δᵢⱼ| ≤ γ·√(aᵢᵢ·aⱼⱼ) / (1 − γ) (Higham, theorem 10.5). Then xᵀΔx ≤ n·γ′·Σ aᵢᵢ·xᵢ², so taking
    that much off the diagonal beforehand pays for it, however differently the rows are scaled.
    """
    size, shifted = len(matrix), torch.as_tensor(matrix).clone()
    diagonal, doubt = shifted.diagonal(), torch.as_tensor(error)
    # TINY pays for underflow, as the check below keeps the entries moderate.
    diagonal -= size * gamma64(4 * size + 16) * diagonal.abs() + 2 * doubt + TINY
    factor, failure = torch.linalg.cholesky_ex(shifted)
    return bool(failure == 0 and (factor.diagonal() > 0).all() and (diagonal < 1e100).all())
