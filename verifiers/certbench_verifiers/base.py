"""What the built-in verifiers have in common."""

from typing import ClassVar

from pydantic import PositiveInt

from certbench.sdk import Geometric, Network, Prepared, Task, Verifier
from certbench_verifiers.network.lowering import check_lowering


class GraphVerifier(Verifier):
    """A verifier that works on our graph of the network, and so must know that it is right."""

    version: ClassVar[str] = "1"

    def prepare(self, network: Network) -> Prepared:
        check_lowering(network)
        return {}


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
