from pydantic import Field, PositiveFloat

from certbench.sdk import Answer, Deadline, Geometric, Report, Task
from certbench_verifiers.base import SplittingVerifier
from certbench_verifiers.geometry.fitting import Fitting
from certbench_verifiers.geometry.problem import Problem
from certbench_verifiers.geometry.splits import certify_splits
from certbench_verifiers.numerics.effort import Effort


class DeepG(SplittingVerifier):
    """DeepG: pixel planes by sampling, LP and Lipschitz optimisation (Balunović et al., 2019)."""

    name = "deepg"

    samples: int = Field(200, ge=20, le=100_000)
    """Samples that each plane is fitted to."""
    tolerance: PositiveFloat = 0.001
    """How closely each plane's worst violation is bounded."""

    def supports(self, task: Task) -> str | None:
        if not isinstance(task.question, Geometric):
            return "deepg answers geometric questions only"
        return super().supports(task)

    def solve(self, task: Task, deadline: Deadline, report: Report) -> Answer:
        problem = Problem(task)
        points = (
            2 * Effort(task, deadline).uniform(problem.range.lower.expand(self.samples, -1)) - 1
        )
        fitting = Fitting(problem.canvas, points, self.tolerance, deadline)
        return certify_splits(problem, fitting, self.splits, deadline)
