from typing import ClassVar

from pydantic import Field, PositiveFloat

from certbench.sdk import Deadline, Geometric, Task
from certbench_verifiers.base import SplittingVerifier
from certbench_verifiers.geometry.fitting import Fitting
from certbench_verifiers.geometry.problem import Problem
from certbench_verifiers.geometry.splits import PixelBounds
from certbench_verifiers.numerics.effort import Effort


class DeepG(SplittingVerifier):
    """DeepG: pixel planes by sampling, LP and Lipschitz optimisation (Balunović et al., 2019)."""

    name = "deepg"
    question_kinds: ClassVar = {Geometric: SplittingVerifier.question_kinds[Geometric]}

    samples: int = Field(200, ge=20, le=100_000)
    """Samples that each plane is fitted to."""
    tolerance: PositiveFloat = 0.001
    """How closely each plane's worst violation is bounded."""

    def pixel_bounds(self, problem: Problem, task: Task, deadline: Deadline) -> PixelBounds:
        shares = Effort(task, deadline).uniform(problem.range.lower.expand(self.samples, -1))
        return Fitting(problem.canvas, 2 * shares - 1, self.tolerance, deadline)
