import itertools
import sys
from dataclasses import replace

import clarabel
import numpy as np
import pytest
from scipy import sparse

from certbench.sdk import UnsupportedError
from certbench_verifiers.programs.gurobi import gurobi_session
from certbench_verifiers.programs.linear.solvers import Highs, Solution, open_backend
from certbench_verifiers.programs.linear.triangles import Triangles, refute_leaf, tightened
from tests.verifiers.exact import least_greatest
from tests.verifiers.models import Model, perceptron
from tests.verifiers.programs.domains import ball_domain, dense


@pytest.fixture(params=["highs", "gurobi"])
def backend(request):
    with open_backend(request.param) as opened:
        yield opened


def conic_optimum(domain, chosen):
    """The triangle relaxation's least greatest row, with the ball as a second-order cone."""
    z, rows = (np.c_[part, np.zeros(len(part))] for part in dense(domain.layers))
    unit, inputs = np.eye(z.shape[1]), domain.layers.inputs
    one, x, h, t = unit[0], unit[1 : 1 + inputs], unit[1 + inputs : -1], unit[-1]
    low, high = domain.lower[:, None], domain.upper[:, None]
    chord = low.clip(0) * one + (high.clip(0) - low.clip(0)) / (high - low) * (z - low * one)
    box = x - domain.input_lower[:, None] * one, domain.input_upper[:, None] * one - x
    matrix = np.vstack([h, h - z, chord - h, *box, t - rows[chosen]])
    cones = [clarabel.NonnegativeConeT(len(matrix))]
    if sphere := domain.sphere:
        matrix = np.vstack([matrix, sphere.radius * one, x - sphere.centre.numpy()[:, None] * one])
        cones.append(clarabel.SecondOrderConeT(1 + inputs))
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    quadratic = sparse.csc_matrix((len(t) - 1,) * 2)
    problem = quadratic, t[1:], sparse.csc_matrix(-matrix[:, 1:]), matrix[:, 0], cones, settings
    return clarabel.DefaultSolver(*problem).solve().obj_val


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("rows", [[1], [0, 1, 2]])
@pytest.mark.parametrize(("norm", "epsilon"), [("linf", 0.3), ("l2", 0.5)])
def test_limits_are_refuted_up_to_a_conic_solvers_optimum(backend, norm, epsilon, rows, seed):
    domain, effort, _ = ball_domain(perceptron([8, 10, 10, 4], seed=seed), norm, epsilon)
    optimum, rows = conic_optimum(domain, rows), np.array(rows)
    for change in (-1e-4, 1e-6):
        outcome = refute_leaf(domain, rows, np.full(len(rows), optimum + change), effort, backend)
        assert outcome.refuted == (change < 0)


def leaves(domain):
    undecided = np.flatnonzero((domain.lower < 0) & (domain.upper > 0))
    assert len(undecided) >= 3
    for pattern in itertools.product([False, True], repeat=len(undecided)):
        lower, upper, is_on = domain.lower.copy(), domain.upper.copy(), np.array(pattern)
        lower[undecided[is_on]] = upper[undecided[~is_on]] = 0
        yield replace(domain, lower=lower, upper=upper)


def test_the_leaves_of_all_splits_give_the_exact_minimum(backend):
    model = perceptron([2, 3, 3, 2], seed=1)
    domain, effort, sample = ball_domain(model, "linf", 2.0, clip=False)
    lead = np.array([[1.0, -1.0]]) * (1 - 2 * sample.label)
    exact = least_greatest(model, domain.input_lower, domain.input_upper, lead)
    outcomes = [
        refute_leaf(leaf, np.array([0]), np.array([exact - 1e-5]), effort, backend)
        for leaf in leaves(domain)
    ]
    assert all(outcome.refuted for outcome in outcomes)
    assert any(outcome.point is None for outcome in outcomes)  # some leaves are empty
    assert min(outcome.margin for outcome in outcomes) == pytest.approx(1e-5, abs=2e-6)


def test_a_leaf_in_a_sphere_is_empty_or_has_a_point_inside_its_splits(backend):
    domain, effort, sample = ball_domain(perceptron([2, 5, 2], seed=1), "l2", 1.5, clip=False)
    empty = 0
    for leaf in leaves(domain):
        outcome = refute_leaf(leaf, np.array([0]), np.array([1e3]), effort, backend)
        empty += outcome.refuted
        if not outcome.refuted:
            z = dense(domain.layers)[0][:, :3] @ np.r_[1, outcome.point]
            assert ((leaf.lower - 1e-6 <= z) & (z <= leaf.upper + 1e-6)).all()
            assert np.linalg.norm(outcome.point - sample.values) <= 1.5 + 1e-6
    assert empty


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_a_lying_solver_proves_nothing(norm):
    random = np.random.default_rng(0)

    class Liar(Highs):
        def solve(self, seconds):
            honest = super().solve(seconds)
            noise = random.normal(size=len(honest.multipliers)) * 10.0 ** random.integers(-9, 2)
            return Solution(
                honest.values if random.random() < 0.5 else None, honest.multipliers + noise
            )

    domain, effort, _ = ball_domain(perceptron([4, 6, 6, 3]), norm, 0.4)
    limits = np.array([conic_optimum(domain, [0]) + 1e-6])
    assert not any(
        refute_leaf(domain, np.array([0]), limits, effort, Liar).refuted for _ in range(30)
    )


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_tightened_bounds_are_tighter_and_hold_at_sampled_points(backend, norm):
    domain, effort, sample = ball_domain(perceptron([2, 8, 8, 8, 3]), norm, 1.0, clip=False)
    tight = tightened(domain, effort, backend)
    assert (tight.upper - tight.lower).sum() < 0.99 * (domain.upper - domain.lower).sum()
    offsets = np.random.default_rng(0).uniform(-1, 1, (5000, 2))
    offsets /= np.linalg.norm(offsets, axis=1, keepdims=True).clip(1) if norm == "l2" else 1
    values = np.c_[np.ones(5000), sample.values + offsets, np.zeros((5000, 24))]
    for _ in range(3):
        z = values @ dense(domain.layers)[0].T
        values[:, 3:] = z.clip(0)
    assert ((tight.lower <= z) & (z <= tight.upper)).all()


def test_gurobis_absence_and_size_limit_are_explained(monkeypatch):
    with pytest.raises(UnsupportedError, match="too large for this Gurobi licence"):  # noqa: SIM117
        with gurobi_session() as (gurobipy, _):
            raise gurobipy.GurobiError(gurobipy.GRB.Error.SIZE_LIMIT_EXCEEDED, "Model too large")
    monkeypatch.setitem(sys.modules, "gurobipy", None)
    with pytest.raises(UnsupportedError, match=r"pip install 'certbench\[gurobi\]'"):  # noqa: SIM117
        with gurobi_session():
            pass


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("rows", [[1], [0, 1, 2]])
@pytest.mark.parametrize(("norm", "epsilon"), [("linf", 0.3), ("l2", 0.5)])
def test_guesses_change_no_answer(backend, norm, epsilon, rows, seed):
    domain, effort, _ = ball_domain(perceptron([8, 10, 10, 4], seed=seed), norm, epsilon)
    optimum, triangles = conic_optimum(domain, rows), Triangles(domain, effort, backend)
    for change in (10, -1e-4, 1e-6, -1):
        outcome = triangles.refute(np.array(rows), np.full(len(rows), optimum + change))
        assert outcome.refuted == (change < 0)
        assert (effort.spent == 0) == (change == 10)  # far off, no solve is needed


def test_a_multiplier_of_the_wrong_sign_counts_as_zero():
    class Contrary(Highs):
        def solve(self, seconds):
            honest = super().solve(seconds)
            return Solution(honest.values, np.r_[0 * honest.multipliers[:-1], 1.0])

    domain, effort, _ = ball_domain(perceptron([4, 6, 2]), "linf", 0.4)
    assert not refute_leaf(domain, np.array([0]), np.array([1e3]), effort, Contrary).refuted


def test_large_multipliers_that_cancel_pay_for_their_rounding():
    random = np.random.default_rng(0)

    class Extravagant(Highs):
        def solve(self, seconds):
            honest = super().solve(seconds)
            honest.multipliers[0] += 10 ** random.uniform(12, 17)
            return honest

    # The one neuron is a constant, so any multiplier suits the equation that defines it.
    model = Model((1, 1))
    neuron = model.Relu(model.Gemm("x", [[0.0]], [0.7]))
    model.Add(model.MatMul(neuron, [[1.0, 0.0]]), model.MatMul("x", [[0.3, 0.0]]))
    domain, effort, _ = ball_domain(model, "linf", 0.1, clip=False)
    domain = replace(domain, lower=domain.layers.bias, upper=domain.layers.bias)
    limits = np.array([0.7 + 0.3 * domain.input_lower[0] + 1e-6])
    assert not any(
        refute_leaf(domain, np.array([0]), limits, effort, Extravagant).refuted for _ in range(50)
    )
