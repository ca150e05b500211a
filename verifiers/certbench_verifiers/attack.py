from pydantic import PositiveInt

from certbench.sdk import Answer, Deadline, Report, Task, Verdict
from certbench_verifiers.base import GraphVerifier
from certbench_verifiers.goals.posing import pose
from certbench_verifiers.search.effort import Effort
from certbench_verifiers.search.gradient_attack import attack
from certbench_verifiers.search.witnesses import WitnessCheck


class Attack(GraphVerifier):
    """Projected gradient descent. It finds counterexamples, and proves nothing."""

    name = "attack"

    steps: PositiveInt = 100
    """Gradient steps from each start."""
    restarts: PositiveInt = 5
    """Batches of random starts."""

    def solve(self, task: Task, deadline: Deadline, report: Report) -> Answer:
        check, effort, goals = WitnessCheck(task), Effort(task, deadline), pose(task)
        for restart in range(self.restarts):
            for goal in goals:
                if (witness := attack(goal, check, effort, self.steps, restart)) is not None:
                    return Answer(Verdict.SAT, witness, statistics={"work": effort.spent})
        return effort.surrender() if effort.exhausted else Answer(Verdict.UNKNOWN)
