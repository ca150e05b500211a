"""Mehrotra's interior-point method, for networks with few neurons. No proof rests on it."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import lapack

from certbench.sdk import Floats
from certbench_verifiers.programs.cholesky import Solve
from certbench_verifiers.programs.quadratic.program import Iterate, QuadraticProgram

_MOST_STEPS = 60  # ends only a run that has stalled
_FIRST_SLACK = 0.3  # in each row's units: a start nearer to the boundary takes shorter steps
_STEP_SHARE = 0.99  # of the way to the boundary: more converges sooner, but may jam
_SOFTNESS = 1e-10  # of every constraint in a Newton step, which lets equalities count as stiff rows


def interior_point(program: QuadraticProgram) -> Iterator[Iterate]:
    objective, newton = program.objective, _Newton(program)
    loose, scale = ~program.equal, program.reach**2
    softness = _SOFTNESS * program.units**2 / scale
    point = objective.start
    slack = program.limits - program.rows @ objective.lift(point)
    slack = np.maximum(slack, _FIRST_SLACK * program.units) * loose
    duals = scale / np.sqrt(loose.sum()) * loose / (slack + program.equal)
    for _ in range(_MOST_STEPS):
        try:
            point, slack, duals = _advance(program, newton, softness, point, slack, duals)
        except np.linalg.LinAlgError:  # as accurate as float64 allows
            return
        yield program.iterate(point, duals)


class _Newton:
    """Solves (Hessian + Gᵀ·diag(stiffness)·G)·step = force, with G the constraints on v.

    The neurons see x only through a = basis·x, and all else about x is diagonal. So the system
    shrinks to one in (a, h). The variable t meets only x, and is eliminated last.
    """

    def __init__(self, program: QuadraticProgram) -> None:
        objective = self._objective = program.objective
        inputs, neurons = objective.layers.inputs, objective.layers.neurons
        basis = self._basis = objective.input_basis
        matrix = objective.matrix
        # The lifted variables from h on, as functions of (a, h).
        own = np.eye(neurons + 1, len(basis) + neurons, len(basis))
        read = np.c_[matrix[:, :inputs] @ basis.T, matrix[:, objective.h].toarray()]
        h, z = own[:-1] * objective.multipliers[:, None], read[:neurons]
        half = h.T @ (own[:-1] - z)
        self._hessian = half + half.T
        on_x = program.columns[:inputs]
        self._t = program.columns[[objective.size - 1]].toarray()[0]
        self._x, self._x_squared = on_x, on_x.power(2)
        self._inner = np.flatnonzero((self._x_squared.sum(0) == 0) & (self._t == 0))
        self._rows = program.rows[self._inner][:, inputs:] @ np.r_[own, read]

    def factor(self, stiffness: Floats) -> Solve:
        objective, basis, rank = self._objective, self._basis, len(self._basis)
        inputs = objective.layers.inputs
        yielding = 1 / (2 * objective.squares[0] + self._x_squared @ stiffness)
        soft = basis * np.sqrt(yielding)
        resistance = np.linalg.inv(soft @ soft.T)
        stiff = self._rows * np.sqrt(stiffness[self._inner])[:, None]
        reduced = self._hessian + stiff.T @ stiff
        reduced[:rank, :rank] += resistance
        factor, failure = lapack.dpotrf(reduced, clean=False)
        if failure:
            raise np.linalg.LinAlgError

        def without_t(force: Floats) -> Floats:
            free = basis @ (yielding * force[:inputs])
            step = lapack.dpotrs(factor, np.concatenate([resistance @ free, force[inputs:]]))[0]
            x = yielding * (force[:inputs] - (resistance @ (free - step[:rank])) @ basis)
            return np.concatenate([x, step[rank:]])

        border = np.zeros(objective.size - 1)
        border[:inputs] = self._x @ (stiffness * self._t)
        following = without_t(border)
        pivot = 2 * objective.squares[-1] + stiffness @ self._t**2 - border @ following

        def solve(force: Floats) -> Floats:
            t = (force[-1] - following @ force[:-1]) / pivot
            return np.append(without_t(force[:-1]) - t * following, t)

        return solve


def _advance(
    program: QuadraticProgram,
    newton: _Newton,
    softness: Floats,
    point: Floats,
    slack: Floats,
    duals: Floats,
) -> tuple[Floats, Floats, Floats]:
    objective, loose = program.objective, ~program.equal
    lifted = objective.lift(point)
    gradient = objective.at(lifted)[1]
    excess = program.rows @ lifted - program.limits + slack
    inverse = loose / np.where(loose, duals, 1)
    stiffness = 1 / (slack * inverse + softness)
    solve = newton.factor(stiffness)

    def direction(products: Floats) -> tuple[Floats, Floats, Floats, float]:
        """The step that takes `products` off slack·duals, and how far it keeps both positive."""
        pull = stiffness * (excess - products * inverse)
        step = solve(-objective.lower(gradient + program.columns @ (duals + pull)))
        dual_step = pull + stiffness * (program.rows @ objective.lift_step(step))
        slack_step = -(products + slack * dual_step) * inverse
        fastest = -min((slack_step / (slack + program.equal)).min(), (dual_step * inverse).min())
        return step, slack_step, dual_step, 1 / max(fastest, 1)

    total = slack @ duals
    _, slack_step, dual_step, length = direction(slack * duals)
    hoped = (slack + length * slack_step) @ (duals + length * dual_step)
    target = (hoped / total) ** 3 * total / loose.sum()
    step, slack_step, dual_step, length = direction(
        slack * duals + length * slack_step * dual_step - target
    )
    length *= _STEP_SHARE
    return point + length * step, slack + length * slack_step, duals + length * dual_step
