from certbench.sdk import Answer, Deadline, Report, Task
from certbench_verifiers.base import GraphVerifier
from certbench_verifiers.goals.bounding import Method, certify


class Interval(GraphVerifier):
    """Interval propagation, with the property folded into the last layer (Gowal et al., 2018)."""

    name = "interval"

    def solve(self, task: Task, deadline: Deadline, report: Report) -> Answer:
        return certify(task, Method(slopes=None), deadline)
