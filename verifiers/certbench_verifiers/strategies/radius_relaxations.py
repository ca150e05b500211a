"""The convex relaxations that `auto` draws on for a radius, where the network suits them."""

from collections.abc import Iterator
from contextlib import suppress

from certbench.sdk import Floats, Network, Radius, Task, UnsupportedError
from certbench_verifiers.goals.posing import classifier
from certbench_verifiers.numerics.effort import Effort
from certbench_verifiers.programs import l2_dense as dense
from certbench_verifiers.programs import l2_large as large
from certbench_verifiers.programs.threads import one_thread
from certbench_verifiers.qprel import certified_radius


def l2_improvements(
    question: Radius, network: Network, lower: float, upper: float, effort: Effort
) -> Iterator[float | Floats]:
    """Ever higher certified radii, and points that may be witnesses."""
    graph = classifier(question.sample, network, "cpu")[0]
    with suppress(UnsupportedError):
        if dense.suits(graph):
            with one_thread():
                yield from dense.raise_radius(question, network, lower, upper, effort)
        elif large.suits(graph):
            yield from large.raise_radius(question, network, lower, upper, effort)


def qprel_radius(task: Task, effort: Effort, known: float) -> float:
    """On a large network its multipliers alone take many seconds, and buy less than other work."""
    assert isinstance(task.question, Radius)
    (network,) = task.networks.values()
    with suppress(UnsupportedError):
        if dense.suits(classifier(task.question.sample, network, "cpu")[0]):
            return certified_radius(task, effort, known)
    return known
