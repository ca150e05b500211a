"""HiGHS and Gurobi, which keep their basis between solves. No proof rests on them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Protocol

import highspy
import numpy as np
from scipy import sparse

from certbench.sdk import Floats, Indices
from certbench_verifiers.programs.gurobi import gurobi_session

SolverName = Literal["highs", "gurobi"]


@dataclass(frozen=True, eq=False)
class LinearProgram:
    """lower ≤ w ≤ upper, and matrix·w ≤ limits, with equality in the first so many rows."""

    matrix: sparse.csr_array
    equalities: int
    limits: Floats
    lower: Floats
    upper: Floats


@dataclass(frozen=True, eq=False)
class Solution:
    """What a solver claims, unchecked. The reduced cost is cost − matrixᵀ·multipliers."""

    values: Floats | None  # None if the solver finds no feasible point
    multipliers: Floats  # one for each row; without values, a ray that shows infeasibility


class Solver(Protocol):
    def start_at(self, columns: Indices, rows: Indices) -> None:
        """Replace the basis. Each is −1 at its lower limit, 1 at its upper, and 0 if basic."""

    def aim(self, cost: Floats, last_limits: Floats) -> None:
        """Set the cost of the program's own columns, and the limits of its last rows."""

    def add_column(self, entries: Floats) -> None:
        """One more variable, which is at least zero and costs nothing."""

    def solve(self, seconds: float) -> Solution | None:
        """None if the solver fails, or runs out of time."""


Backend = Callable[[LinearProgram], Solver]


class Highs:
    def __init__(self, program: LinearProgram) -> None:
        highs: Any = highspy.Highs()  # type: ignore[no-untyped-call]
        self._highs = highs
        highs.setOptionValue("output_flag", False)
        highs.setOptionValue("presolve", "off")  # it would lose the basis and the ray
        # Devex pricing. Steepest edges would cost a solve for each row of a basis that we set.
        highs.setOptionValue("simplex_dual_edge_weight_strategy", 1)
        matrix = program.matrix
        floors = program.limits.copy()
        floors[program.equalities :] = -np.inf
        self._rows = len(floors)
        statuses = (
            highs.addVars(len(program.lower), program.lower, program.upper),
            highs.addRows(
                self._rows,
                floors,
                program.limits,
                matrix.nnz,
                matrix.indptr.astype(np.int32),
                matrix.indices.astype(np.int32),
                matrix.data,
            ),
        )
        self._is_whole = highspy.HighsStatus.kError not in statuses

    def start_at(self, columns: Indices, rows: Indices) -> None:
        basis, codes = highspy.HighsBasis(), highspy.HighsBasisStatus
        statuses = codes.kBasic, codes.kUpper, codes.kLower
        basis.col_status = [statuses[side] for side in columns.tolist()]
        basis.row_status = [statuses[side] for side in rows.tolist()]
        basis.valid, basis.alien = True, False
        self._highs.setBasis(basis)

    def aim(self, cost: Floats, last_limits: Floats) -> None:
        self._highs.changeColsCost(len(cost), np.arange(len(cost), dtype=np.int32), cost)
        for row, limit in enumerate(last_limits.tolist(), self._rows - len(last_limits)):
            self._highs.changeRowBounds(row, -np.inf, limit)

    def add_column(self, entries: Floats) -> None:
        rows = np.flatnonzero(entries).astype(np.int32)
        status = self._highs.addCol(0.0, 0.0, np.inf, len(rows), rows, entries[rows])
        self._is_whole &= status != highspy.HighsStatus.kError

    def solve(self, seconds: float) -> Solution | None:
        if not self._is_whole:
            return None
        # Its limit is on the time of all solves together.
        self._highs.setOptionValue("time_limit", self._highs.getRunTime() + seconds)
        self._highs.run()
        status = self._highs.getModelStatus()
        if status == highspy.HighsModelStatus.kOptimal:
            solution = self._highs.getSolution()
            return Solution(np.array(solution.col_value), np.array(solution.row_dual))
        if status == highspy.HighsModelStatus.kInfeasible:
            _, found, ray = self._highs.getDualRay()
            return Solution(None, np.array(ray)) if found else None
        return None


class Gurobi:
    def __init__(self, gurobipy: Any, environment: Any, program: LinearProgram) -> None:
        self._gurobipy = gurobipy
        self._model = model = gurobipy.Model(env=environment)
        model.Params.InfUnbdInfo, model.Params.DualReductions = 1, 0
        self._own = model.addMVar(len(program.lower), program.lower, program.upper)
        senses = np.where(np.arange(len(program.limits)) < program.equalities, "=", "<")
        self._rows = model.addMConstr(program.matrix, self._own, senses, program.limits).tolist()

    def start_at(self, columns: Indices, rows: Indices) -> None:
        self._model.update()
        codes = np.array([0, -2, -1])[columns]
        self._model.setAttr("VBasis", self._model.getVars(), codes.tolist())
        self._model.setAttr("CBasis", self._rows, (-abs(rows)).tolist())

    def aim(self, cost: Floats, last_limits: Floats) -> None:
        self._own.Obj = cost
        last = self._rows[len(self._rows) - len(last_limits) :]
        self._model.setAttr("RHS", last, last_limits.tolist())

    def add_column(self, entries: Floats) -> None:
        self._model.addVar(column=self._gurobipy.Column(entries.tolist(), self._rows))

    def solve(self, seconds: float) -> Solution | None:
        model, codes = self._model, self._gurobipy.GRB
        model.Params.TimeLimit = seconds
        model.optimize()
        if model.Status == codes.OPTIMAL:
            return Solution(np.array(model.getAttr("X")), np.array(model.getAttr("Pi")))
        if model.Status == codes.INFEASIBLE:
            return Solution(None, -np.array(model.getAttr("FarkasDual")))
        return None


@contextmanager
def open_backend(name: SolverName) -> Iterator[Backend]:
    if name == "highs":
        yield Highs
        return
    with gurobi_session() as (gurobipy, environment):
        yield partial(Gurobi, gurobipy, environment)
