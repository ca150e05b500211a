import math
from fractions import Fraction

import numpy as np
import pytest
from scipy.optimize import linprog

from certbench.sdk import Inequality
from certbench_verifiers.goals.consequences import contradict, implied_box, opposed
from certbench_verifiers.goals.normal_form import cases_of
from certbench_verifiers.goals.simplex import Allowance
from tests.verifiers.goals.asking import ask, task_of
from tests.verifiers.models import Model, perceptron

FREE = np.full(3, -math.inf), np.full(3, math.inf)
BOX = "(<= 0 X_0 1) (<= 0 X_1 1)"


def system(seed):
    random = np.random.default_rng(seed)
    count = random.integers(2, 9)
    matrix, limits = random.integers(-2, 3, (count, 3)), random.integers(-1, 3, count) * (seed % 3)
    strict = random.random(count) < 0.3
    rows = [
        Inequality(
            tuple(((i,), Fraction(int(a))) for i, a in enumerate(row) if a),
            Fraction(int(b)),
            bool(s),
        )
        for row, b, s in zip(matrix, limits, strict, strict=True)
    ]
    return rows, matrix, limits, strict


def test_contradictions_are_those_that_a_linear_program_finds():
    verdicts = []
    for seed in range(150):
        rows, matrix, limits, strict = system(seed)
        # With such small whole numbers, strict rows have either no room or plenty.
        bounds = [(None, None)] * 3 + [(None, 1)]
        room = linprog([0, 0, 0, -1], np.c_[matrix, strict], limits, bounds=bounds)
        verdicts.append(room.status == 2 or -room.fun < 1e-6)
        assert contradict(opposed(rows, 0), np.zeros(0), np.zeros(0), Allowance()) == verdicts[-1]
    assert 30 < sum(verdicts) < 120


def test_an_implied_box_holds_the_polytope_and_is_finite_where_that_is():
    finite = 0
    for seed in range(60):
        rows, matrix, limits, _ = system(seed)
        if contradict(rows, *FREE, Allowance()):
            continue
        lower, upper = implied_box(rows, *FREE, Allowance())
        for direction, limit in zip(
            np.r_[np.eye(3), -np.eye(3)], np.r_[lower, -upper], strict=True
        ):
            least = linprog(direction, matrix, limits, bounds=(None, None))
            assert math.isfinite(limit) == least.success
            assert not least.success or limit <= least.fun + 1e-9
            finite += least.success
    assert finite > 50


def test_a_dense_polytope_gets_a_tight_box():
    matrix = np.random.default_rng(0).normal(size=(60, 15))
    rows = [
        Inequality(tuple(((i,), Fraction(a)) for i, a in enumerate(row)), Fraction(1))
        for row in matrix
    ]
    lower, upper = implied_box(rows, np.full(15, -math.inf), np.full(15, math.inf), Allowance())
    least = [linprog(aim, matrix, np.ones(60), bounds=(None, None)).fun for aim in np.eye(15)]
    assert np.allclose(lower, least)
    assert np.isfinite(upper).all()


@pytest.mark.parametrize("error", [0.9, 0.6, 0.1, -1])
def test_wrong_multipliers_cannot_cut_a_polytope(monkeypatch, error):
    def sloppy(*arguments, **options):
        found = linprog(*arguments, **options)
        found.ineqlin.marginals *= error
        return found

    monkeypatch.setattr("scipy.optimize.linprog", sloppy)
    signs = [(Fraction(a), Fraction(b)) for a in (1, -1) for b in (1, -1)]
    diamond = [Inequality((((0,), a), ((1,), b)), Fraction(1)) for a, b in signs]
    lower, upper = implied_box(diamond, *FREE, Allowance())
    assert all(1 <= end < 2 for end in [*-lower[:2], *upper[:2]])


def test_with_no_work_left_nothing_is_concluded():
    rows = [Inequality((((0,), Fraction(sign)),), Fraction(-1)) for sign in (1, -1)]
    assert contradict(rows, *FREE, Allowance())
    assert not contradict(rows, *FREE, Allowance(1))


@pytest.mark.parametrize(
    ("formula", "is_false"),
    [
        ("(> Y_0 Y_1) (> Y_1 Y_0)", True),
        ("(>= Y_0 Y_1) (>= Y_1 Y_0)", False),
        ("(> Y_0 Y_1) (>= Y_1 Y_2) (>= (* 3 Y_2) (* 3 Y_0))", True),
        ("(> (+ Y_0 Y_1) 0.3) (<= Y_0 0.1) (<= Y_1 0.2)", True),
        ("(> (+ Y_0 Y_1) 0.3) (<= Y_0 0.1) (<= Y_1 0.2000000000000000000000001)", False),
        ("(> (* Y_0 X_1) 1) (<= (* X_1 Y_0) 1)", True),
        ("(= X_0 X_1) (> Y_0 X_0) (<= Y_0 X_1)", True),
        ("(< (+ X_0 X_1) 0)", True),
        ("(< Y_0 0) (> X_0 0) (>= (* X_0 Y_0) (* Y_1 Y_1))", True),
        ("(< Y_0 0) (>= (* X_0 Y_0) (* Y_1 Y_1))", False),
        ("(< Y_0 0) (< Y_2 0) (> (* Y_2 Y_0) (* Y_1 Y_1))", False),
        ("(< Y_0 1) (> X_0 0) (> (* X_0 Y_0) (* Y_1 Y_1))", False),
        ("(< Y_0 0) (>= (* Y_0 Y_1 Y_1) 0)", False),
        ("(<= X_1 0) (> X_0 0) (> Y_0 0) (<= (* X_0 Y_0) (* X_1 X_1))", True),
        # The box's limit reads as 1, but is a little more.
        ("(<= 0 X_2 1.00000000000000000001) (> Y_0 1) (<= Y_0 X_2)", False),
    ],
)
def test_a_clause_that_contradicts_itself_is_dropped(tmp_path, formula, is_false):
    task = task_of(tmp_path, perceptron([3, 3]), f"{BOX} {formula}", 3)
    assert (cases_of(task.question) == []) == is_false


@pytest.mark.parametrize(
    ("formula", "lower", "upper"),
    [
        ("(>= X_0 0) (>= X_1 0) (<= (+ (* 3 X_0) X_1) 1)", [0, 0], ["1/3", 1]),
        ("(<= 0.1 X_0 0.7) (<= -0.1 (- X_1 X_0) 0.1)", ["1/10", 0], ["7/10", "4/5"]),
        ("(<= -1 (+ X_0 X_1) 1) (<= -1 (- X_0 X_1) 2)", [-1, "-3/2"], ["3/2", 1]),
        ("(<= (+ (* (- X_0 3) (- X_0 3)) (* 4 X_1 X_1)) 0.09)", ["2.7", "-0.15"], ["3.3", "0.15"]),
        ("(<= -1 X_0 2) (<= 0 X_1 (* X_0 X_0))", [-1, 0], [2, 4]),
    ],
)
def test_inputs_are_bounded_through_other_inputs(tmp_path, formula, lower, upper):
    (case,) = cases_of(task_of(tmp_path, perceptron([2, 1]), formula).question)
    for found, exact in zip(
        [*-case.lower, *case.upper],
        [*(-Fraction(x) for x in lower), *map(Fraction, upper)],
        strict=True,
    ):
        assert found == float(exact) or exact < found < exact + 1e-14


@pytest.mark.parametrize(
    ("violation", "expected"),
    [  # with Y_0 = X_0 − X_1, whose range is [−1, 1]
        ("(>= (* Y_0 Y_0) 1.01)", "unsat"),
        ("(< (* Y_0 Y_0 Y_0 Y_0) 0)", "unsat"),
        ("(>= (* Y_0 Y_0 Y_0 X_0 X_0) 0.99)", "sat"),
        ("(>= (* Y_0 X_0 X_1) 0.26)", "unsat"),  # the most is 1/4, at (1, 1/2)
        ("(>= (* Y_0 X_0 X_1) 0.24)", "sat"),
        ("(<= (* X_0 X_0) 0.25) (>= Y_0 0.4)", "sat"),
        ("(<= (* X_0 X_0) 0.25) (>= Y_0 0.51)", "unsat"),
        ("(<= (* X_0 Y_0) -0.2)", "sat"),
    ],
)
def test_products_of_any_degree_are_decided(tmp_path, violation, expected):
    model = Model((1, 2))
    model.MatMul("x", [[1.0], [-1.0]])
    assert ask(tmp_path, model, f"{BOX} {violation}").claim == expected
