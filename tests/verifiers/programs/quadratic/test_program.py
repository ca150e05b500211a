import math

import numpy as np
import pytest

from certbench.sdk import Deadline, Radius, Sample, Task
from certbench_verifiers.numerics.effort import Effort
from certbench_verifiers.programs.quadratic.augmented import augmented_lagrangian
from certbench_verifiers.programs.quadratic.certification import Certification
from certbench_verifiers.programs.quadratic.external import solve_with_gurobi, solve_with_piqp
from certbench_verifiers.programs.quadratic.interior import interior_point
from certbench_verifiers.programs.quadratic.program import Iterate
from tests.verifiers.models import perceptron

FOREVER = Deadline(math.inf)


@pytest.fixture(params=[(norm, bounds) for norm in ("l2", "linf") for bounds in (False, True)])
def program(request):
    norm, bounds = request.param
    network = perceptron([6, 8, 7, 3], seed=4).network()
    # The label is the one that this network prefers, and the program is feasible.
    question = Radius(Sample(np.linspace(0, 1, 6), 1), norm, clip=True)
    task = Task({"": network}, question)
    search = Certification(task, question, Effort(task, FOREVER), bounds=bounds, solver="builtin")
    return search.constraints(0.5)[0].program(1)


def optimum_of(program):
    """PIQP's own primal value, which does not pass through our dual bound."""
    [iterate] = solve_with_piqp(program)
    lifted = program.objective.lift(iterate.point)
    assert np.all(abs(program.signed(program.rows @ lifted - program.limits)) < 1e-7)
    return program.objective.at(lifted)[0], iterate


@pytest.mark.parametrize(
    "solve",
    [
        interior_point,
        lambda program: augmented_lagrangian(program, None),
        solve_with_piqp,
        lambda program: solve_with_gurobi(program, FOREVER),
    ],
    ids=["interior", "augmented", "piqp", "gurobi"],
)
def test_every_solver_proves_nearly_the_optimum_and_never_more(program, solve):
    optimum = optimum_of(program)[0]
    best = max(program.assess(iterate)[0] for iterate in solve(program))
    assert 0 < optimum * (1 - 1e-3) < best <= optimum * (1 + 1e-6)


def test_no_guess_proves_more_than_the_optimum(program):
    optimum, solution = optimum_of(program)
    random = np.random.default_rng(0)
    for noise in 10.0 ** random.uniform(-9, 2, 200):
        point, duals = (
            part + noise * random.normal(size=len(part)) * (random.random(len(part)) < 0.2)
            for part in (solution.point, solution.duals)
        )
        assert program.assess(Iterate(point, duals))[0] <= optimum * (1 + 1e-6)


@pytest.mark.parametrize("broken", [math.nan, math.inf, 1e300])
def test_numbers_that_overflowed_prove_nothing(program, broken):
    solution = optimum_of(program)[1]
    assert program.assess(Iterate(solution.point, solution.duals + broken))[0] == -math.inf
