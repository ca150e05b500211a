"""An ONNX network that has been read and checked."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import onnx


@dataclass(frozen=True)
class Port:
    """An input or output tensor. A symbolic or missing dimension has size 1."""

    name: str
    shape: tuple[int, ...]
    element_type: str  # as NumPy spells it, such as "float32"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_whole(self) -> bool:
        """Whether it holds integers. False and true count as 0 and 1."""
        return self.element_type.startswith(("int", "uint", "bool"))

    @property
    def limits(self) -> tuple[float, float]:
        """The least and the greatest float64 that its type holds."""
        if not self.is_whole:
            return -math.inf, math.inf
        if self.element_type == "bool":
            return 0.0, 1.0
        signed = self.element_type.startswith("int")
        count = 2.0 ** (int(self.element_type.rpartition("t")[2]) - signed)
        return -count if signed else 0.0, float(math.floor(math.nextafter(count, 0)))


@dataclass(frozen=True, eq=False)
class Network:
    """`inputs` leaves out weights that the file lists as graph inputs."""

    path: Path  # the file that exists, which may end in .gz
    model: onnx.ModelProto
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    weight_files: tuple[Path, ...] = field(default=(), kw_only=True)  # its external data
    classes: tuple[str, ...] = field(default=(), kw_only=True)  # if the file names its classes

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of the model with its external weights, which the file's own would miss."""
        return hashlib.sha256(self.model.SerializeToString()).hexdigest()

    @property
    def input_size(self) -> int:
        return sum(port.size for port in self.inputs)

    @property
    def output_size(self) -> int:
        return sum(port.size for port in self.outputs)


def describe_ports(ports: Sequence[Port]) -> str:
    return ", ".join(f"{port.name!r} {list(port.shape)}" for port in ports)
