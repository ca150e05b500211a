"""A question about one input: a sample, a perturbation and a requirement."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from decimal import Context, Decimal
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from certbench.problem.arrays import Floats
from certbench.problem.keys import SuiteTable
from certbench.problem.network import Port
from certbench.problem.requirement import CLASS_STAYS, Requirement
from certbench.problem.row import Ranges, Replay, Terms, Witness
from certbench.problem.sample import Sample


@dataclass(frozen=True, eq=False)
class Labelled(ABC):
    """Does some perturbed sample fail the requirement? Each subclass is one perturbation.

    A witness is a flat vector in `box()`. A subclass's fields are hashed, sent to jobs and stored,
    so they hold only numbers, text, tuples, arrays and its `parts`. A field that is added later
    must be keyword-only with a default, which leaves the digests of older questions as they are.
    """

    key: ClassVar[str]  # the suite key whose presence chooses it
    Keys: ClassVar[type[SuiteTable]]  # that key, and any others that it reads
    excludes: ClassVar[tuple[str, ...]] = ()  # general keys that make no sense with it
    parts: ClassVar[tuple[type, ...]] = ()  # the dataclasses inside its fields
    extent: ClassVar[str]  # where a certificate holds, such as "at every point of the ball"

    sample: Sample
    requirement: Requirement = field(default=CLASS_STAYS, kw_only=True)

    @classmethod
    @abstractmethod
    def read(cls, keys: Any, sample: Sample, name: str, source: Path) -> Self:
        """From a benchmark's checked keys. An InputError here refuses the whole suite."""

    @abstractmethod
    def terms(self) -> Terms:
        """The suite keys that state it. Rows keep these."""

    @classmethod
    @abstractmethod
    def describe(cls, terms: Terms) -> str:
        """The perturbation in words."""

    @abstractmethod
    def box(self) -> tuple[Floats, Floats]:
        """The flat limits of each value of a witness."""

    @classmethod  # noqa: B027 (most have nothing to check)
    def check_keys(cls, keys: Any) -> None:
        """Raise InputError for what `Keys` lets pass. It is called before any data is read."""

    def check(self, name: str) -> None:  # noqa: B027
        """Raise InputError if it does not suit the sample, whose row is then an `error`."""

    def perturbed(self, witness: Floats) -> Floats:
        """The values that a witness stands for, flat or in the sample's shape."""
        return witness

    @property
    def parameters(self) -> Ranges:
        """The first values of a witness, if they are shown by name."""
        return {}

    def contains(self, point: Floats) -> bool:
        return self.outside(point) <= 0

    def outside(self, point: Floats) -> float:
        """How far a witness lies outside the region. It is at most zero for one inside."""
        lower, upper = self.box()
        return float(np.maximum(lower - point, point - upper).max())

    def pulled_inside(self, point: Floats) -> Floats:
        """A point of the region, from one of the box."""
        return point

    def obstacle(self, witness: Floats) -> str:
        """Why a finite witness of the right size cannot even be run, or ""."""
        return ""

    @property
    def is_box(self) -> bool:
        """Whether the region is `box()` and a witness the perturbed sample, as VNN-LIB needs."""
        return False

    def edges(self, upper: bool, outward: Context) -> Iterable[Decimal]:
        """One side of that box in real numbers, rounded only by `outward`."""
        return map(Decimal, self.box()[upper].tolist())

    # A Property has the rest too, so that a replay needs no kind of question.

    @property
    def witness_size(self) -> int:
        return self.box()[0].size

    def network_input(self, witness: Floats) -> Floats:
        return self.sample.network_input(self.perturbed(witness))

    def is_violation(self, witness: Floats, outputs: Floats) -> bool:
        return self.judge(witness, outputs).valid

    def judge(self, witness: Floats, outputs: Floats) -> Replay:
        margin = self.requirement.margin(self.sample, outputs)
        if not self.contains(witness):
            outside = self.outside(witness)
            return Replay.missed(outside, max(outside, margin))
        return Replay(True, "", 0.0, 0.0) if margin <= 0 else Replay.missed(0.0, margin)

    def depth(self, witness: Witness) -> float:
        return -self.requirement.margin(self.sample, witness.outputs)

    def cast_excess(self, witness: Witness, ports: Sequence[Port]) -> float | None:
        """Its constraints are on the sample, which is cast only after it has been normalised."""
        if self.depth(witness) < 0:
            return None
        return self.judge(witness.inputs, witness.outputs).input_excess
