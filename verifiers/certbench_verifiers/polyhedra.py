from functools import partial

from certbench.sdk import Answer, Deadline, Geometric, Report, Task
from certbench_verifiers.base import SplittingVerifier
from certbench_verifiers.geometry.pixels import pixel_planes
from certbench_verifiers.geometry.problem import Problem
from certbench_verifiers.geometry.splits import certify_splits
from certbench_verifiers.goals.bounding import Method, certify
from certbench_verifiers.operations.base import Slopes


class Polyhedra(SplittingVerifier):
    """DeepPoly: linear bounds substituted back to the input (Singh et al., 2019)."""

    name = "polyhedra"

    def solve(self, task: Task, deadline: Deadline, report: Report) -> Answer:
        if isinstance(task.question, Geometric):
            problem = Problem(task)
            pixel_bounds = partial(pixel_planes, problem.canvas)
            return certify_splits(problem, pixel_bounds, self.splits, deadline)
        return certify(task, Method(Slopes.DEEPPOLY), deadline)
