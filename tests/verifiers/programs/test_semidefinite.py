from dataclasses import replace

import clarabel
import numpy as np
import pytest
from scipy import sparse

from certbench_verifiers.programs.semidefinite import interior
from certbench_verifiers.programs.semidefinite.dual import SemidefiniteDual
from certbench_verifiers.programs.semidefinite.lifting import Lifting
from tests.verifiers.models import perceptron
from tests.verifiers.programs.domains import ball_domain, dense


def conic_optimum(domain, chosen):
    """The paper's primal program, on (1, inputs, undecided neurons), in their own units."""
    (z, rows), inputs = dense(domain.layers), domain.layers.inputs
    undecided = np.flatnonzero((domain.lower < 0) & (domain.upper > 0))
    unit = np.eye(1 + inputs + len(undecided))
    one, x, h = unit[0], unit[1 : 1 + inputs], unit[1 + inputs :]
    values = np.vstack([one, x, np.zeros((len(z), len(one)))])
    values[1 + inputs + undecided] = h
    for neuron in np.flatnonzero(domain.lower >= 0):
        values[1 + inputs + neuron] = z[neuron] @ values
    z, rows, lower_triangle = (
        z[undecided] @ values,
        rows[chosen] @ values,
        np.tril_indices(len(one)),
    )

    def product(a, b):
        """As a row on the excess t, and then Clarabel's scaled triangle."""
        matrix = np.outer(a, b) + np.outer(b, a)
        return np.r_[0, (matrix * np.where(unit, 0.5, 0.5**0.5))[lower_triangle]]

    t = np.eye(len(product(one, one)))[0]
    zero = [product(one, one), *map(product, h, h - z)]
    ends = (
        np.r_[domain.input_lower, 0 * undecided],
        np.r_[domain.input_upper, domain.upper[undecided]],
    )
    below = [
        product(v - low * one, v - high * one) for v, low, high in zip(unit[1:], *ends, strict=True)
    ]
    below += [product(one, form) for form in [*-h, *(z - h)]] + [product(one, r) - t for r in rows]
    if sphere := domain.sphere:
        offsets = x - np.outer(sphere.centre, one)
        below.append(sum(map(product, offsets, offsets)) - sphere.radius**2 * product(one, one))
    matrix = sparse.csc_matrix(np.vstack([zero, below, -np.eye(len(t))[1:]]))
    cones = [
        clarabel.ZeroConeT(len(zero)),
        clarabel.NonnegativeConeT(len(below)),
        clarabel.PSDTriangleConeT(len(one)),
    ]
    settings = clarabel.DefaultSettings()
    settings.verbose, settings.max_threads = False, 1
    quadratic, limits = sparse.csc_matrix((len(t), len(t))), np.eye(1, matrix.shape[0])[0]
    return clarabel.DefaultSolver(quadratic, t, matrix, limits, cones, settings).solve().obj_val


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("rows", [[1], [0, 1, 2]])
@pytest.mark.parametrize("clip", [False, True])
@pytest.mark.parametrize(("norm", "epsilon"), [("linf", 0.3), ("l2", 0.5)])
def test_limits_are_refuted_up_to_a_conic_solvers_optimum(norm, epsilon, clip, rows, seed):
    domain, effort, _ = ball_domain(perceptron([6, 8, 8, 4], seed=seed), norm, epsilon, clip)
    optimum, lifting = conic_optimum(domain, rows), Lifting(domain, effort)
    for change in (-1e-4, 1e-5):
        outcome = lifting.refute(np.array(rows), np.full(len(rows), optimum + change))
        assert outcome.refuted == (change < 0)


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_no_point_near_a_certificate_refutes_what_the_relaxation_allows(norm):
    domain, effort, _ = ball_domain(perceptron([4, 6, 6, 3]), norm, 0.4)
    limit = np.array([conic_optimum(domain, [0]) + 1e-5])
    dual, random = Lifting(domain, effort).dual(np.array([0]), limit), np.random.default_rng(0)
    here = interior._start(dual, 1.0)
    while dual.cost @ here.point > 1e-4:
        here = interior._advance(dual, here)
    points = here.point + 1e-3 * random.normal(size=(200, len(here.point))) * here.point
    points[:, dual.inputs] -= 1e-3
    assert (points @ dual.cost < 0).sum() > 100
    assert not any(map(dual.is_refuted_by, points))


def test_a_certificate_needs_its_signs_and_pays_for_errors():
    # x² ≤ 1 and 1.5 + x ≤ 0 are absurd, as ½x² + x + ½ ≥ 0 shows.
    forms, limits = np.array([[1.0, 0.0], [1.5, 1.0]]), np.array([1.0, 0.0])
    dual, point = (
        SemidefiniteDual(1, np.zeros(2, int), forms, limits, np.zeros(2), 1, 1, None),
        np.array([0.5, -0.9, 1.0]),
    )
    assert dual.is_refuted_by(point)
    assert not replace(dual, errors=np.array([0.0, 0.5])).is_refuted_by(point)
    assert not replace(dual, forms=forms * [[1], [-1]]).is_refuted_by(point * [1, 1, -1])
    assert not dual.is_refuted_by(point * np.nan)


def test_a_sphere_that_takes_more_than_an_inputs_weight_gains_nothing():
    # x² ≤ ¼ and 0 ≤ 0 are not absurd. Only x² ≥ 1 would make them so.
    forms, limits = np.array([[1.0, 0.0], [0.0, 0.0], [0.0, 0.0]]), np.array([1.0, 0.25, 0.0])
    dual = SemidefiniteDual(1, np.zeros(3, int), forms, limits, np.zeros(3), 1, 1, np.ones(1))
    assert not dual.is_refuted_by(np.array([0.1, 0.1, 1.0, 0.0]))
