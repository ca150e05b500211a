"""What the built-in verifiers have in common."""

from abc import abstractmethod
from dataclasses import replace
from typing import ClassVar

import numpy as np
from pydantic import PositiveInt

from certbench.sdk import (
    Answer,
    Deadline,
    Geometric,
    Network,
    NoBoundsError,
    Prepared,
    Report,
    Task,
    UnsupportedError,
    Verdict,
    Verifier,
)
from certbench_verifiers.operations.lowering import check_lowering, opaque


class GraphVerifier(Verifier):
    """A verifier that works on our graph of the network, and so must know that it is right."""

    version: ClassVar[str] = "1"

    def prepare(self, network: Network) -> Prepared:
        check_lowering(network)
        return {}


class AttackingVerifier(GraphVerifier):
    """One that still looks for counterexamples in a network that has no bounds."""

    answers_radii: ClassVar[bool] = True

    def prepare(self, network: Network) -> Prepared:
        try:
            return super().prepare(network)
        except NoBoundsError as error:
            _opaque(network, error)
            return {"no_bounds": np.frombuffer(str(error).encode(), np.uint8)}

    def solve(self, task: Task, deadline: Deadline, report: Report) -> Answer:
        try:
            for prepared in task.prepared.values():
                if "no_bounds" in prepared:  # its graph has not been checked, so it is never tried
                    raise NoBoundsError(prepared["no_bounds"].tobytes().decode())
            # This can fail too: a final softmax has no bounds where its values matter.
            return self.solve_lowered(task, deadline, report)
        except NoBoundsError as error:
            networks = {name: _opaque(network, error) for name, network in task.networks.items()}
            cause = str(error)
        answer = self.solve_opaque(replace(task, networks=networks), deadline, report)
        if answer.claim == Verdict.SAT:
            return answer
        return replace(answer, reason="; ".join(filter(None, [cause, answer.reason])))

    @abstractmethod
    def solve_lowered(self, task: Task, deadline: Deadline, report: Report) -> Answer: ...

    @abstractmethod
    def solve_opaque(self, task: Task, deadline: Deadline, report: Report) -> Answer:
        """The task's networks can be run and differentiated, and no more."""


def _opaque(network: Network, cause: NoBoundsError) -> Network:
    try:
        return opaque(network)
    except UnsupportedError as error:
        raise UnsupportedError(f"{cause}; {error}") from None


class SplittingVerifier(GraphVerifier):
    """One of the DeepG paper's three methods, which certify a grid of splits one by one."""

    takes_nearest: ClassVar[bool] = False

    splits: PositiveInt | None = None
    """Geometric: parts of each parameter's range. By default they are chosen, and refined."""

    def supports(self, task: Task) -> str | None:
        question = task.question
        is_nearest = isinstance(question, Geometric) and question.interpolation == "nearest"
        if is_nearest and not self.takes_nearest:
            return f"{self.name} needs bilinear interpolation; interval and auto also take nearest"
        return None
