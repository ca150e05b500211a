"""What the readers of images and tables have in common: labelled samples, and their classes."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certbench.errors import InputError, suggestion
from certbench.formats.layout import Shape
from certbench.problem.arrays import Floats
from certbench.problem.network import Network
from certbench.problem.suite import Broken
from certbench.text import folded, listed

ClassNames = Sequence[str | int]  # in the order of the network's outputs
# Keys of a suite that give by name what was read by position, so that a new order changes nothing.
Pins = Mapping[str, str | list[str]]


@dataclass(frozen=True, eq=False)
class Samples:
    """Values are made on demand, since few samples may be selected."""

    shape: Shape  # channels × height × width, or the number of features
    labels: Sequence[int]
    name: Callable[[int], str]
    values: Callable[[int], Floats | Broken]
    pins: Pins


def stored_samples(
    path: Path, array: NDArray[Any], scale: float, labels: Sequence[int], pins: Pins
) -> Samples:
    file = path.name.removesuffix(".gz")
    return Samples(
        tuple(array.shape[1:]),
        labels,
        lambda index: f"{file}[{index}]",
        lambda index: np.ascontiguousarray(array[index], np.float64) / scale,
        pins,
    )


class Classes:
    """Finds the network output that a label stands for. By default, the labels are 0, 1, 2, …"""

    def __init__(self, names: ClassNames | None, network: Network) -> None:
        count = network.output_size
        self._names = [str(name) for name in (range(count) if names is None else names)]
        self._outputs = {_key(name): output for output, name in enumerate(self._names)}
        if not len(self._outputs) == len(self._names) == count:
            raise InputError(
                f"classes needs {count} different labels, one for each output of {network.path},"
                f" but has {len(self._outputs)}"
            )

    def output(self, label: str, place: str) -> int:
        if (output := self._outputs.get(_key(label))) is None:
            hint = suggestion(label[:80], self._names)
            if isinstance(_key(label), float):  # a number that is near another is no slip
                hint = f"they are {listed(self._names)}"
            raise InputError(
                f"{place}: the label {label[:80]!r} is not a class ({hint}); set classes to the"
                " labels, in the order of the network's outputs"
            )
        return output


def _key(label: str) -> str | float:
    """1, 01 and 1.0 are one label. So are names that differ in case or in how accents are kept."""
    with suppress(ValueError):
        if "_" not in label and math.isfinite(number := float(label)):
            return number
    return folded(label)
