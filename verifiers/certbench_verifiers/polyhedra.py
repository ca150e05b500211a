from functools import partial

from certbench.sdk import Deadline, Task
from certbench_verifiers.base import SplittingVerifier
from certbench_verifiers.geometry.pixels import pixel_planes
from certbench_verifiers.geometry.problem import Problem
from certbench_verifiers.geometry.splits import PixelBounds
from certbench_verifiers.goals.bounding import Method
from certbench_verifiers.operations.base import Slopes


class Polyhedra(SplittingVerifier):
    """DeepPoly: linear bounds substituted back to the input (Singh et al., 2019)."""

    name = "polyhedra"
    method = Method(Slopes.DEEPPOLY)

    def pixel_bounds(self, problem: Problem, task: Task, deadline: Deadline) -> PixelBounds:
        return partial(pixel_planes, problem.canvas)
