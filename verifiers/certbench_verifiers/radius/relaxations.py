"""The convex relaxations that `auto` draws on for a radius, where the network suits them."""

from collections.abc import Iterator
from contextlib import suppress

from certbench.sdk import Floats, Network, Radius, Task, UnsupportedError
from certbench_verifiers.goals.posing import classifier
from certbench_verifiers.qprel import certified_radius
from certbench_verifiers.radius import dense, large
from certbench_verifiers.search.effort import Effort


def l2_improvements(
    question: Radius, network: Network, lower: float, upper: float, effort: Effort
) -> Iterator[float | Floats]:
    """Ever higher certified radii, and points that may be witnesses."""
    graph = classifier(question.sample, network, "cpu")[0]
    with suppress(UnsupportedError):
        for method in (dense, large):
            if method.suits(graph):
                yield from method.raise_radius(question, network, lower, upper, effort)
                return


def qprel_radius(task: Task, effort: Effort, known: float) -> float:
    with suppress(UnsupportedError):
        return certified_radius(task, effort, known)
    return known
