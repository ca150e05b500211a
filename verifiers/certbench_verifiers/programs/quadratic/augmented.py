"""The augmented Lagrangian method, for large networks. No proof rests on it."""

from collections.abc import Iterator

import numpy as np

from certbench.sdk import Floats
from certbench_verifiers.programs.quadratic.program import Iterate, QuadraticProgram

_MOST_ROUNDS, _STEPS_IN_A_ROUND = 100, 40  # longer rounds update the duals better, but less often
_LINE_STEPS = 3  # to find a step's length: few rows switch along one line
_FIRST_PENALTY = 30.0  # a higher one moves the duals faster, but makes each round harder
# A program that is nearly linear, or nearly infeasible, has large duals to reach.
_PENALTY_GROWTH = 1.15


def augmented_lagrangian(program: QuadraticProgram, start: Iterate | None) -> Iterator[Iterate]:
    """Each round takes conjugate-gradient steps on the point, and then updates the duals."""
    objective = program.objective
    point = objective.start if start is None else start.point
    duals = np.zeros(len(program.slots)) if start is None else start.duals[program.slots]
    # Each row is as stiff as the objective is along it, times the penalty.
    yielding = np.r_[1 / objective.squares, objective.matrix.power(2) @ (1 / objective.squares)]
    squared = program.rows.power(2)
    stiffness = 1 / (squared @ yielding + 1e-100)
    lifted_diagonal = squared.T @ stiffness
    diagonal = objective.matrix.power(2).T @ lifted_diagonal[objective.size :]
    diagonal += lifted_diagonal[: objective.size]
    for penalty in _FIRST_PENALTY * _PENALTY_GROWTH ** np.arange(_MOST_ROUNDS):
        scaling = 2 * objective.squares + penalty * diagonal
        point, duals = _round(program, penalty * stiffness, scaling, point, program.signed(duals))
        yield program.iterate(point, duals)


def _round(
    program: QuadraticProgram, stiffness: Floats, diagonal: Floats, point: Floats, duals: Floats
) -> tuple[Floats, Floats]:
    objective = program.objective
    lifted = objective.lift(point)
    gradient = objective.at(lifted)[1]
    forces = duals + stiffness * (program.rows @ lifted - program.limits)
    least = np.where(program.equal, -np.inf, 0)
    step, before, progress = np.zeros_like(point), np.zeros_like(point), 1.0
    for _ in range(_STEPS_IN_A_ROUND):
        residual = objective.lower(gradient + program.columns @ np.maximum(forces, least))
        descent = residual / diagonal
        # Polak and Ribière's rule, which restarts by itself when the active rows change.
        step = max(0.0, float(descent @ (residual - before)) / progress) * step - descent
        before, progress = residual, float(descent @ residual)
        if not progress > 1e-24 * program.reach**2:
            break
        lifted_step = objective.lift_step(step)
        bend, turn = objective.expand(step, lifted_step)
        moves = program.rows @ lifted_step
        pushes, slope, length = stiffness * moves, gradient @ lifted_step, 0.0
        for _ in range(_LINE_STEPS):  # Newton's method on a piecewise linear derivative
            pressed = np.maximum(forces + length * pushes, least)
            curvature = 2 * bend + (moves * (pressed > least)) @ pushes
            length -= (slope + 2 * bend * length + moves @ pressed) / curvature
        point, gradient = point + length * step, gradient + length * turn
        forces += length * pushes
    return point, np.maximum(forces, least)
