"""Runs the solver as far as needed, and checks the bound that it reaches. Proofs rest on it."""

from dataclasses import dataclass

import numpy as np

from certbench.sdk import Indices
from certbench_verifiers.numerics.effort import Effort
from certbench_verifiers.programs.l2_dense.interior import Iterate, iterates
from certbench_verifiers.programs.l2_dense.program import DistanceProgram


@dataclass(frozen=True, eq=False)
class Solution:
    program: DistanceProgram
    iterate: Iterate
    bound: float  # see `DistanceProgram.proved`

    def next_cuts(self, added: int, most: int) -> Indices:
        """The cuts that bind most, and some that are violated."""
        program, iterate = self.program, self.iterate
        violated = program.violated_cuts(iterate.moments, added)
        prices = iterate.multipliers[program.goal_row + 1 :]
        slacks = iterate.slacks[program.goal_row + 1 - program.equalities :][: len(prices)]
        ratios = prices / slacks
        kept = np.argsort(-ratios)[: most - len(violated)]
        return np.r_[program.posed_cuts[kept[ratios[kept] > 1]], violated]


@dataclass(frozen=True)
class Accuracy:
    """When to stop: once the bound passes `enough`, or the duality gap is small."""

    enough: float
    gap: float
    relative_gap: float  # as a share of how far the bound is from 1


def solve(program: DistanceProgram, accuracy: Accuracy, effort: Effort) -> Solution | None:
    """The best iterate. Each costs one unit of effort."""
    best, highest = None, -np.inf
    for iterate in iterates(program):
        effort.spent += 1
        estimate = program.estimate(iterate.multipliers, iterate.point)
        if estimate > highest:
            best, highest = iterate, estimate
        if estimate > accuracy.enough:
            bound = program.proved(iterate.multipliers, iterate.point)
            if bound > accuracy.enough:
                return Solution(program, iterate, bound)
        small = max(accuracy.gap, accuracy.relative_gap * (1 - estimate))
        if effort.exhausted or iterate.gap < small:
            break
    if best is None:
        return None
    return Solution(program, best, program.proved(best.multipliers, best.point))
