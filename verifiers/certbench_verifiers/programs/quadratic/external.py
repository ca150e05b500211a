"""Takes a point and duals from PIQP or Gurobi. No proof rests on it."""

from dataclasses import dataclass

import numpy as np
import piqp
from scipy import sparse

from certbench.sdk import Deadline, Floats
from certbench_verifiers.programs.gurobi import gurobi_session
from certbench_verifiers.programs.quadratic.program import Iterate, QuadraticProgram

# An infeasible program has no duals to prove anything with. So the rival's row may be broken, at
# a price that puts the optimum far beyond reach.
_PRICE = 1e4


@dataclass(frozen=True, eq=False)
class _Explicit:
    """Minimise ½·uᵀ·hessian·u + linear·u with rows·u ≤ limits (or =), all of moderate scale.

    The variables are v − start in their own units, then by how much the rival's row is broken,
    which is at least zero.
    """

    program: QuadraticProgram
    scales: Floats
    hessian: sparse.csc_array
    linear: Floats
    rows: sparse.csr_array
    limits: Floats

    def iterate(self, solution: Floats, duals: Floats) -> Iterate:
        program = self.program
        point = program.objective.start + self.scales * solution[:-1]
        return program.iterate(point, duals * program.reach**2 / program.units)

    @property
    def floor(self) -> Floats:
        return np.append(np.full(len(self.scales), -np.inf), 0)


def _explicit(program: QuadraticProgram) -> _Explicit:
    objective, value = program.objective, program.reach**2
    scales = program.reach / np.sqrt(objective.squares)
    identity = sparse.eye_array(objective.size)
    lifting = sparse.vstack([identity, objective.matrix], format="csr") @ sparse.diags_array(scales)
    weighted = sparse.diags_array(objective.multipliers / value) @ lifting[objective.h]
    half = identity - weighted.T @ lifting[objective.z]
    hessian = sparse.block_diag([half + half.T, sparse.csr_array((1, 1))], format="csc")
    lifted = objective.lift(objective.start)
    linear = np.append(lifting.T @ objective.at(lifted)[1] / value, _PRICE)
    rows = sparse.diags_array(1 / program.units) @ program.rows @ lifting
    broken = -sparse.eye_array(rows.shape[0], 1, k=1 - rows.shape[0])
    limits = (program.limits - program.rows @ lifted) / program.units
    rows = sparse.hstack([rows, broken], format="csr")
    return _Explicit(program, scales, hessian, linear, rows, limits)


def solve_with_piqp(program: QuadraticProgram) -> list[Iterate]:
    explicit, equal, solver = _explicit(program), program.equal, piqp.SparseSolver()
    solver.setup(
        sparse.csc_matrix(explicit.hessian),
        explicit.linear,
        A=sparse.csc_matrix(explicit.rows[equal]),
        b=explicit.limits[equal],
        G=sparse.csc_matrix(explicit.rows[~equal]),
        h_u=explicit.limits[~equal],
        x_l=explicit.floor,
    )
    solver.solve()
    duals = np.empty(len(equal))
    duals[equal], duals[~equal] = solver.result.y, solver.result.z_u
    return [explicit.iterate(solver.result.x, duals)]


def solve_with_gurobi(program: QuadraticProgram, deadline: Deadline) -> list[Iterate]:
    explicit = _explicit(program)
    with gurobi_session() as (gurobipy, environment), gurobipy.Model(env=environment) as model:
        model.Params.TimeLimit = max(deadline.remaining, 0)
        variables = model.addMVar(len(explicit.linear), lb=explicit.floor)
        senses = np.where(program.equal, "=", "<")
        rows = model.addMConstr(explicit.rows, variables, senses, explicit.limits)
        model.setMObjective(explicit.hessian / 2, explicit.linear, 0.0)
        model.optimize()
        if model.Status not in (gurobipy.GRB.OPTIMAL, gurobipy.GRB.SUBOPTIMAL):
            return []
        return [explicit.iterate(variables.X, -rows.Pi)]
