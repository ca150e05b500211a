"""What a network's outputs must do on every perturbed sample."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from certbench.errors import InputError, UnsupportedError
from certbench.problem.arrays import Floats
from certbench.problem.keys import SuiteTable
from certbench.problem.network import Network, describe_ports
from certbench.problem.sample import Sample

_LONE_OUTPUT = (
    ". This one ends in neither a linear layer nor a Sigmoid, so it could be a logit or a"
    " probability; if its classes part at t, export [t, output]"
)


class Requirement(SuiteTable):
    """Its fields are the keys of a suite's `require` table."""

    key: ClassVar[str]  # the field whose presence chooses this requirement

    @abstractmethod
    def describe(self) -> str:
        """A clause that says what holds, such as "the label outscores every other class"."""

    @abstractmethod
    def margin(self, sample: Sample, outputs: Floats) -> float:
        """Positive exactly if the flat outputs meet it. Its size is how far they may move."""

    def check_network(self, network: Network) -> None:
        """Raise InputError if it makes no sense for this network."""

    def check_sample(self, name: str, sample: Sample, network: Network) -> None:
        """Likewise for one sample."""

    def captions(self, sample: Sample, outputs: Floats) -> tuple[str, str]:
        """For the pictures of the sample, and of a counterexample with these outputs."""
        return "", ""

    def violations(self, sample: Sample, outputs: Sequence[str]) -> list[str]:
        """VNN-LIB conditions on the named outputs. It fails exactly where one of them holds."""
        raise UnsupportedError(f"VNN-LIB cannot state that {self.describe()}")


class ClassStays(Requirement):
    """What a suite requires unless it says otherwise. A tie is a violation."""

    def describe(self) -> str:
        return "the label outscores every other class"

    def margin(self, sample: Sample, outputs: Floats) -> float:
        return sample.margin(outputs)

    def check_network(self, network: Network) -> None:
        if len(network.outputs) != 1 or network.output_size < 2:
            is_lone = network.output_size == 1 and not network.outputs[0].is_whole
            advice = _LONE_OUTPUT if is_lone else ""
            raise InputError(
                f"{network.path} has the outputs {describe_ports(network.outputs)}, but a"
                f" classifier needs one tensor with a score for each of two or more classes{advice}"
            )

    def check_sample(self, name: str, sample: Sample, network: Network) -> None:
        if not 0 <= sample.label < network.output_size:
            raise InputError(
                f"{name} has label {sample.label},"
                f" but the classes of {network.path} are 0 to {network.output_size - 1}"
            )

    def captions(self, sample: Sample, outputs: Floats) -> tuple[str, str]:
        rival = np.where(np.arange(outputs.size) == sample.label, -np.inf, outputs).argmax()
        return f"class {sample.label}", f"class {rival}"

    def violations(self, sample: Sample, outputs: Sequence[str]) -> list[str]:
        label = outputs[sample.label]
        return [f"(>= {rival} {label})" for rival in outputs if rival != label]


CLASS_STAYS = ClassStays()
