"""Writes a witness as VNN-LIB solvers print it."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from certbench.problem.arrays import Floats
from certbench.problem.formula import Property
from certbench.problem.row import Witness


def format_witness(question: Property, witness: Witness) -> str:
    """Inputs and outputs, in the syntax of the property's own version."""
    inputs, outputs = _decimals(witness.inputs), _decimals(witness.outputs)
    if question.version == "1.0":
        pairs = [
            f"({letter}_{index} {value})"
            for letter, values in (("X", inputs), ("Y", outputs))
            for index, value in enumerate(values)
        ]
        return "(" + "\n ".join(pairs) + ")"
    lines = []
    for network in question.declarations:
        for ports, values in ((network.inputs, inputs), (network.outputs, outputs)):
            for port in ports:
                lines.append(f"{port.name} {port.element_type} [{','.join(map(str, port.shape))}]")
                lines += islice(values, port.size)
    return "\n".join(lines)


def _decimals(values: Floats) -> Iterator[str]:
    """Digits that read back as the same float64. Not every reader takes an exponent."""
    return (np.format_float_positional(value, trim="0") for value in values)
