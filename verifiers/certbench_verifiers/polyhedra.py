from certbench.sdk import Answer, Deadline, Report, Task
from certbench_verifiers.base import GraphVerifier
from certbench_verifiers.goals.bounding import Method, certify
from certbench_verifiers.network.operations.base import Slopes


class Polyhedra(GraphVerifier):
    """DeepPoly: linear bounds substituted back to the input (Singh et al., 2019)."""

    name = "polyhedra"

    def solve(self, task: Task, deadline: Deadline, report: Report) -> Answer:
        return certify(task, Method(Slopes.DEEPPOLY), deadline)
