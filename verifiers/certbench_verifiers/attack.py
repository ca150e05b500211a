import itertools
from collections.abc import Iterable
from typing import ClassVar

from pydantic import PositiveInt

from certbench.sdk import Answer, Deadline, Floats, Geometric, Radius, Report, Task, Verdict
from certbench_verifiers.attacks.gradient import attack
from certbench_verifiers.attacks.nearest import NearestViolation
from certbench_verifiers.attacks.sampling import sample
from certbench_verifiers.base import AttackingVerifier
from certbench_verifiers.geometry.problem import Problem
from certbench_verifiers.goals.posing import POSERS, pose
from certbench_verifiers.goals.witnesses import WitnessCheck
from certbench_verifiers.numerics.effort import Effort
from certbench_verifiers.strategies.geometric import search

_RADIUS_STEPS = 3  # times `steps`, since that search must find the boundary and then follow it


class Attack(AttackingVerifier):
    """Projected gradient descent, or a search without gradients. It proves nothing."""

    name = "attack"

    steps: PositiveInt = 100
    """Gradient steps from each start. A search without gradients takes four times as many."""
    restarts: PositiveInt = 5
    """Batches of random starts."""

    samples: PositiveInt | None = None
    """Geometric: only try so many uniform samples, as the DeepG paper does with 100."""

    def _on_goals(self, task: Task, deadline: Deadline, report: Report) -> Answer:
        check, effort = WitnessCheck(task), Effort(task, deadline)
        starts = itertools.product(range(self.restarts), pose(task))
        return _first((attack(goal, check, effort, self.steps, n) for n, goal in starts), effort)

    def _on_geometric(self, task: Task, deadline: Deadline, report: Report) -> Answer:
        check, effort, problem = WitnessCheck(task), Effort(task, deadline), Problem(task)
        if self.samples is not None:
            return _first([sample(problem.on_witnesses, check, effort, self.samples)], effort)
        starts = range(self.restarts)
        return _first((search(problem, check, effort, self.steps, n) for n in starts), effort)

    def _on_radius(self, task: Task, deadline: Deadline, report: Report) -> Answer:
        nearest, answer = NearestViolation(task, Effort(task, deadline)), Answer(Verdict.UNKNOWN)
        for _ in range(self.restarts):
            nearest.search(_RADIUS_STEPS * self.steps)
            if nearest.witness is not None:
                report(answer := Answer(Verdict.BOUNDED, nearest.witness))
        return answer

    question_kinds: ClassVar = {
        **dict.fromkeys(POSERS, _on_goals),
        Geometric: _on_geometric,
        Radius: _on_radius,
    }


def _first(attempts: Iterable[Floats | None], effort: Effort) -> Answer:
    for witness in attempts:
        if witness is not None:
            return Answer(Verdict.SAT, witness, statistics={"work": effort.spent})
    return effort.surrender() if effort.exhausted else Answer(Verdict.UNKNOWN)
