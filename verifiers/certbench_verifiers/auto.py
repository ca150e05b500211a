from dataclasses import replace

from certbench.sdk import Answer, Deadline, Report, Task, Verdict
from certbench_verifiers.base import GraphVerifier
from certbench_verifiers.goals.posing import pose
from certbench_verifiers.search.effort import Effort
from certbench_verifiers.search.portfolio import decide
from certbench_verifiers.search.witnesses import WitnessCheck


class Auto(GraphVerifier):
    """Attacks and branch and bound, chosen from the problem's structure. It has no settings."""

    name = "auto"

    def solve(self, task: Task, deadline: Deadline, report: Report) -> Answer:
        check, effort = WitnessCheck(task), Effort(task, deadline)
        result = Answer(Verdict.UNSAT)
        for goal in pose(task):
            answer = decide(goal, check, effort)
            if answer.claim != Verdict.UNSAT:
                result = answer
            if answer.claim == Verdict.SAT:
                break
        return replace(result, statistics={"work": effort.spent})
