"""Takes a point and duals from PIQP or Gurobi. No proof rests on it."""

import numpy as np
import piqp
from scipy import sparse

from certbench.sdk import Deadline, Floats
from certbench_verifiers.programs.gurobi import gurobi_session
from certbench_verifiers.programs.quadratic.program import Iterate, QuadraticProgram

# An infeasible program has no duals to prove anything with. So the rival's row may be broken, at
# a price that puts the optimum far beyond reach.
_PRICE = 1e4


class _Explicit:
    """Minimise ½·uᵀ·hessian·u + linear·u with rows·u ≤ limits (or =), all of moderate scale.

    The variables are v − start in their own units, then by how much the rival's row is broken,
    which is at least zero.
    """

    def __init__(self, program: QuadraticProgram) -> None:
        self._program, objective, value = program, program.objective, program.reach**2
        self._scales = scales = program.reach / np.sqrt(objective.squares)
        identity = sparse.eye_array(objective.size)
        lifting = sparse.vstack([identity, objective.matrix], "csr") @ sparse.diags_array(scales)
        weighted = sparse.diags_array(objective.multipliers / value) @ lifting[objective.h]
        half = identity - weighted.T @ lifting[objective.z]
        self.hessian = sparse.block_diag([half + half.T, sparse.csr_array((1, 1))], format="csc")
        lifted = objective.lift(objective.start)
        self.linear = np.append(lifting.T @ objective.at(lifted)[1] / value, _PRICE)
        rows = sparse.diags_array(1 / program.units) @ program.rows @ lifting
        broken = -sparse.eye_array(rows.shape[0], 1, k=1 - rows.shape[0])
        self.rows = sparse.hstack([rows, broken], format="csr")
        self.limits = (program.limits - program.rows @ lifted) / program.units
        self.floor = np.append(np.full(len(scales), -np.inf), 0)

    def iterate(self, solution: Floats, duals: Floats) -> Iterate:
        program = self._program
        point = program.objective.start + self._scales * solution[:-1]
        return program.iterate(point, duals * program.reach**2 / program.units)


def solve_with_piqp(program: QuadraticProgram) -> list[Iterate]:
    explicit, equal, solver = _Explicit(program), program.equal, piqp.SparseSolver()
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
    explicit = _Explicit(program)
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
