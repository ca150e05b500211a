"""What a verifier has to provide."""

import time
from abc import abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import ClassVar

from pydantic import BaseModel, ConfigDict

from certbench.problem.answer import Answer
from certbench.problem.ball import Ball
from certbench.problem.formula import Property
from certbench.problem.geometric import Geometric
from certbench.problem.network import Network
from certbench.problem.radius import Radius
from certbench.problem.requirement import ClassStays
from certbench.problem.task import Prepared, Question, Task

Report = Callable[[Answer], None]


@dataclass(frozen=True)
class Deadline:
    """The moment at which the job is killed, on the clock of `time.monotonic`."""

    moment: float

    @classmethod
    def after(cls, seconds: float) -> "Deadline":
        return cls(time.monotonic() + seconds)

    @property
    def remaining(self) -> float:
        return self.moment - time.monotonic()

    @property
    def expired(self) -> bool:
        return self.remaining <= 0


class Verifier(BaseModel):
    """A verifier. Its pydantic fields are its settings; its docstring's first line describes it.

    Any step may raise `UnsupportedError`. Importing the module must not start threads or CUDA,
    because jobs are forked from a process that has imported it.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    name: ClassVar[str]
    version: ClassVar[str] = "0"
    # Whether `solve` takes a `Radius`. If not, it is asked about balls, in a search on ε.
    answers_radii: ClassVar[bool] = False
    # It is asked no other kinds. These defaults must never grow: an adapter that has not heard of
    # a requirement would prove that the class stays, and so give a false certificate.
    question_kinds: ClassVar[Collection[type[Question]]] = (Property, Ball, Geometric, Radius)
    requirement_kinds: ClassVar[Collection[type]] = (ClassStays,)

    def unlisted(self, question: Question) -> str | None:
        """The harness asks this before `supports`, which may thus rely on the lists."""
        if type(question) not in self.question_kinds:
            # The harness asks for a radius through balls.
            kinds = [*self.question_kinds, *([Radius] if Ball in self.question_kinds else [])]
            taken = " or ".join(dict.fromkeys(kind.key for kind in kinds))
            return f"{self.name} answers only {taken} questions"
        if isinstance(question, Property) or type(question.requirement) in self.requirement_kinds:
            return None
        return f"{self.name} cannot check that {question.requirement.describe()}"

    def supports(self, task: Task) -> str | None:
        """The reason why this task cannot be attempted, or None if it can."""
        return None

    def prepare(self, network: Network) -> Prepared:
        """Work that needs no property. It is not scored, and is done once for each network.

        It runs in a process of its own, so only the arrays that it returns reach `solve`, as
        `task.prepared`.
        """
        return {}

    @abstractmethod
    def solve(self, task: Task, deadline: Deadline, report: Report) -> Answer:
        """Answer the task. The last answer given to `report` is kept if the job is killed."""
