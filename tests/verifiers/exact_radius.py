"""The exact radius of a tiny ReLU perceptron, by enumerating its activation patterns."""

import itertools

import clarabel
import numpy as np
from scipy import sparse

from tests.verifiers.exact import layers_of


def _pieces(layers, matrix, offset, rows, limits):
    """Each pattern's polytope rows·δ ≤ limits, with the scores on it as matrix·δ + offset."""
    (weight, bias), *rest = layers
    matrix, offset = weight @ matrix, weight @ offset + bias
    if not rest:
        yield matrix, offset, rows, limits
        return
    for pattern in itertools.product([0.0, 1.0], repeat=len(bias)):
        active = np.array(pattern)
        sign = 2 * active - 1
        bounded = np.r_[rows, -sign[:, None] * matrix], np.r_[limits, sign * offset]
        yield from _pieces(rest, active[:, None] * matrix, active * offset, *bounded)


def _least_norm(rows, limits, norm):
    size = rows.shape[1]
    unit, ones = np.eye(size), np.ones((size, 1))
    # The last variable is at least the l∞ norm.
    rows = np.block([[rows, np.zeros((len(rows), 1))], [unit, -ones], [-unit, -ones]])
    limits = np.r_[limits, np.zeros(2 * size)]
    if norm == "l2":
        rows, limits = rows[: -2 * size, :-1], limits[: -2 * size]
    quadratic = 2 * unit if norm == "l2" else np.zeros((size + 1, size + 1))
    linear = np.zeros(size) if norm == "l2" else np.eye(size + 1)[-1]
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    cones = [clarabel.NonnegativeConeT(len(limits))]
    problem = sparse.csc_matrix(quadratic), linear, sparse.csc_matrix(rows), limits, cones, settings
    solution = clarabel.DefaultSolver(*problem).solve()
    if not str(solution.status).endswith("Solved"):
        return np.inf
    return np.linalg.norm(solution.x[:size], 2 if norm == "l2" else np.inf)


def exact_radius(model, sample, norm, clip):
    """Right to about 1e-6, and infinite if no input is classified otherwise. Up to 10 neurons."""
    centre = sample.values.ravel()
    unit = np.eye(len(centre))
    box = (np.r_[unit, -unit], np.r_[1 - centre, centre]) if clip else (unit[:0], centre[:0])
    start = unit / sample.spread(sample.std), sample.network_input(centre)
    return min(
        _least_norm(
            np.vstack([rows, matrix[sample.label] - matrix[rival]]),
            np.r_[limits, offset[rival] - offset[sample.label]],
            norm,
        )
        for matrix, offset, rows, limits in _pieces(layers_of(model), *start, *box)
        for rival in range(len(offset))
        if rival != sample.label
    )
