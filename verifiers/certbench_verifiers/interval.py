from pydantic import PositiveInt

from certbench.sdk import Deadline, Task
from certbench_verifiers.base import SplittingVerifier
from certbench_verifiers.geometry.problem import Problem
from certbench_verifiers.geometry.splits import PixelBounds, joined_intervals
from certbench_verifiers.goals.bounding import Method


class Interval(SplittingVerifier):
    """Interval propagation, with the property folded into the last layer (Gowal et al., 2018)."""

    name = "interval"
    takes_nearest = True
    method = Method(slopes=None)

    inner_splits: PositiveInt | None = None
    """Geometric: parts of each parameter within a split. By default, as slow as deepg."""

    def pixel_bounds(self, problem: Problem, task: Task, deadline: Deadline) -> PixelBounds:
        return joined_intervals(problem, self.inner_splits)
