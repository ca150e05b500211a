import itertools
from collections.abc import Iterator

from pydantic import PositiveInt

from certbench.sdk import Answer, Deadline, Floats, Geometric, Radius, Report, Task, Verdict
from certbench_verifiers.attacks.gradient import attack
from certbench_verifiers.attacks.nearest import NearestViolation
from certbench_verifiers.attacks.sampling import sample
from certbench_verifiers.base import AttackingVerifier
from certbench_verifiers.geometry.problem import Problem
from certbench_verifiers.goals.posing import pose
from certbench_verifiers.goals.witnesses import WitnessCheck
from certbench_verifiers.numerics.effort import Effort
from certbench_verifiers.strategies.geometric import search


class Attack(AttackingVerifier):
    """Projected gradient descent. It finds counterexamples, and proves nothing."""

    name = "attack"

    steps: PositiveInt = 100
    """Gradient steps from each start."""
    restarts: PositiveInt = 5
    """Batches of random starts."""

    samples: PositiveInt | None = None
    """Geometric: only try so many uniform samples, as the DeepG paper does with 100."""

    def solve_opaque(self, task: Task, deadline: Deadline, report: Report) -> Answer:
        return self.solve_lowered(task, deadline, report)

    def solve_lowered(self, task: Task, deadline: Deadline, report: Report) -> Answer:
        effort = Effort(task, deadline)
        if isinstance(task.question, Radius):
            nearest = NearestViolation(task, effort)
            for _ in range(self.restarts):
                nearest.search(3 * self.steps)
                if nearest.witness is not None:
                    report(Answer(Verdict.BOUNDED, nearest.witness))
            return Answer(
                Verdict.UNKNOWN if nearest.witness is None else Verdict.BOUNDED, nearest.witness
            )
        for witness in self._attempts(task, WitnessCheck(task), effort):
            if witness is not None:
                return Answer(Verdict.SAT, witness, statistics={"work": effort.spent})
        return effort.surrender() if effort.exhausted else Answer(Verdict.UNKNOWN)

    def _attempts(self, task: Task, check: WitnessCheck, effort: Effort) -> Iterator[Floats | None]:
        if not isinstance(task.question, Geometric):
            for restart, goal in itertools.product(range(self.restarts), pose(task)):
                yield attack(goal, check, effort, self.steps, restart)
        elif self.samples is not None:
            yield sample(Problem(task).on_witnesses, check, effort, self.samples)
        else:
            problem = Problem(task)
            for restart in range(self.restarts):
                yield search(problem, check, effort, self.steps, restart)
