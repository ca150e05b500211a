from dataclasses import replace

from certbench.sdk import Answer, Deadline, Geometric, Report, Task
from certbench_verifiers.base import GraphVerifier
from certbench_verifiers.geometry import solving as geometric
from certbench_verifiers.geometry.problem import Problem
from certbench_verifiers.goals.posing import pose
from certbench_verifiers.search.effort import Effort
from certbench_verifiers.search.portfolio import decide_all
from certbench_verifiers.search.witnesses import WitnessCheck


class Auto(GraphVerifier):
    """Attacks and branch and bound, chosen from the problem's structure. It has no settings."""

    name = "auto"

    def solve(self, task: Task, deadline: Deadline, report: Report) -> Answer:
        check, effort = WitnessCheck(task), Effort(task, deadline)
        if isinstance(task.question, Geometric):
            answer = geometric.decide(Problem(task), check, effort, report)
        else:
            answer = decide_all(pose(task), check, effort)
        return replace(answer, statistics={**answer.statistics, "work": effort.spent})
