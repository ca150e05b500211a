"""A perturbation and a requirement that certbench does not have."""

from dataclasses import dataclass

import numpy as np
from pydantic import Field

from certbench.problem import kinds
from certbench.problem.keys import SuiteTable
from certbench.problem.labelled import Labelled
from certbench.problem.requirement import Requirement


@dataclass(frozen=True, eq=False)
class Dim(Labelled):
    """Every value is multiplied by one factor, which is the witness."""

    key = "dim"
    extent = "at every factor"

    class Keys(SuiteTable):
        dim: float | None = Field(None, ge=0, le=1)

    least: float

    @classmethod
    def read(cls, keys, sample, name, source):
        return cls(sample, keys.dim)

    def terms(self):
        return {"dim": self.least}

    @classmethod
    def describe(cls, terms):
        return f"dimming by a factor from {terms['dim']} to 1"

    def box(self):
        return np.array([self.least]), np.array([1.0])

    @property
    def parameters(self):
        return {"factor": (self.least, 1.0)}

    def perturbed(self, witness):
        return witness[0] * self.sample.values


class Above(Requirement):
    key = "above"

    above: float
    output: int = 0

    def describe(self):
        return f"output {self.output} stays above {self.above}"

    def margin(self, sample, outputs):
        return float(outputs[self.output] - self.above)

    def violations(self, sample, outputs):
        return [f"(<= {outputs[self.output]} {self.above})"]


kinds.PERTURBATIONS.append(Dim)
kinds.REQUIREMENTS.append(Above)
