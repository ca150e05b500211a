from pydantic import PositiveInt

from certbench.sdk import Answer, Deadline, Geometric, Report, Task
from certbench_verifiers.base import SplittingVerifier
from certbench_verifiers.geometry.problem import Problem
from certbench_verifiers.geometry.splits import certify_splits, joined_intervals
from certbench_verifiers.goals.bounding import Method, certify


class Interval(SplittingVerifier):
    """Interval propagation, with the property folded into the last layer (Gowal et al., 2018)."""

    name = "interval"
    takes_nearest = True

    inner_splits: PositiveInt | None = None
    """Geometric: parts of each parameter within a split. By default, as slow as deepg."""

    def solve(self, task: Task, deadline: Deadline, report: Report) -> Answer:
        if isinstance(task.question, Geometric):
            problem = Problem(task)
            pixel_bounds = joined_intervals(problem, self.inner_splits)
            return certify_splits(problem, pixel_bounds, self.splits, deadline)
        return certify(task, Method(slopes=None), deadline)
