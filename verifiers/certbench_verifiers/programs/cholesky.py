"""Cholesky's method for the solvers of semidefinite programs. No proof rests on it.

Each function reads only the upper triangle, which LAPACK takes without transposing it. SciPy's own
wrappers check their arguments, which on small systems costs more than solving them.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from certbench.sdk import Floats

Solve = Callable[[Floats], Floats]


def is_definite(matrix: Floats) -> bool:
    return not lapack.dpotrf(matrix.T, lower=True, clean=False)[1]


def solver(matrix: Floats) -> Solve:
    """Overwrites the matrix. Raises `LinAlgError` unless it is positive definite."""
    factor = _factor(matrix, overwrite_a=True, clean=False)
    return lambda right_side: lapack.dpotrs(factor, right_side, lower=True)[0]


def inverse_factor(matrix: Floats) -> Floats:
    """L⁻¹, where the matrix is LLᵀ. Raises `LinAlgError` unless it is positive definite."""
    return lapack.dtrtri(_factor(matrix), lower=True, overwrite_c=True)[0]


def _factor(matrix: Floats, **options: bool) -> Floats:
    factor: Floats
    factor, failure = lapack.dpotrf(matrix.T, lower=True, **options)
    # Some builds of LAPACK let a NaN through. It always reaches the diagonal.
    if failure or not np.isfinite(factor.diagonal()).all():
        raise np.linalg.LinAlgError
    return factor
