"""Reads and writes witnesses as VNN-LIB solvers print them."""

import re
from collections.abc import Iterator
from itertools import islice

import numpy as np

from certbench.errors import InputError
from certbench.problem.arrays import Floats
from certbench.problem.formula import Property
from certbench.problem.network import Port
from certbench.problem.row import Witness

_FLAGS = re.IGNORECASE | re.ASCII  # without the second, "İnf" would match
_NUMBER = r"[+-]?+(?:(?:[0-9]++\.?+[0-9]*+|\.[0-9]++)(?:e[+-]?+[0-9]++)?|inf(?:inity)?|nan)"
# A value may be bare, as a library prints it (`np.float32(0.5)`, `[0.5]`) or SMT's `(- 0.5)`.
_PAIR = re.compile(
    r"\b([XY])_?+([0-9]{1,10}+)[\s=:,]++(?:[a-z][\w.]*+\()?(\(\s*+-\s++)?\[*+\s*+"
    rf"({_NUMBER})(?![\w./]|,[0-9])",
    _FLAGS,
)
_TENSOR = re.compile(
    r"^[ \t]*+([a-z_][\w.-]*+)[ \t]++[a-z]\w*+[ \t]*+\[[0-9, ]*+\]", _FLAGS | re.MULTILINE
)
_VALUE = re.compile(rf"[\s,]*+({_NUMBER})(?![^\s,])", _FLAGS)


def parse_witness(text: str, question: Property) -> tuple[Floats, Floats | None]:
    """The flat inputs, and the outputs if all are stated. Raises InputError if an input is not.

    Either version's syntax is read for either kind of property, and other text is passed over.
    """
    inputs = [port for network in question.declarations for port in network.inputs]
    outputs = [port for network in question.declarations for port in network.outputs]
    tensors = _read_tensors(text)
    if any(port.name in tensors for port in inputs):
        given = [_in_order(tensors, ports) for ports in (inputs, outputs)]
    else:
        pairs = _read_pairs(text)
        given = [
            _by_index(pairs["X"], "X", question.input_size),
            _by_index(pairs["Y"], "Y", question.output_size),
        ]
    if isinstance(given[0], str):
        raise InputError(f"the witness {given[0]}")
    return given[0], None if isinstance(given[1], str) else given[1]


def _read_tensors(text: str) -> dict[str, list[float]]:
    tensors: dict[str, list[float]] = {}
    for header in _TENSOR.finditer(text):
        values, position = [], header.end()
        while value := _VALUE.match(text, position):
            values.append(float(value[1]))
            position = value.end()
        if tensors.setdefault(header[1], values) is not values and tensors[header[1]] != values:
            raise InputError(f"the witness gives two values for {header[1]}")
    return tensors


def _read_pairs(text: str) -> dict[str, dict[int, float]]:
    pairs: dict[str, dict[int, float]] = {"X": {}, "Y": {}}
    for letter, digits, negated, number in _PAIR.findall(text):
        known, index = pairs[letter.upper()], int(digits)
        value = -float(number) if negated else float(number)
        if index in known and known[index] != value:
            raise InputError(f"the witness gives two values for {letter.upper()}_{index}")
        known[index] = value
    return pairs


def _in_order(tensors: dict[str, list[float]], ports: list[Port]) -> Floats | str:
    """The flat values, or what is wrong with them."""
    for port in ports:
        if (count := len(tensors.get(port.name, ()))) != port.size:
            return f"has {count} values for {port.name}, not {port.size}"
    return np.concatenate([tensors[port.name] for port in ports], dtype=np.float64)


def _by_index(values: dict[int, float], letter: str, size: int) -> Floats | str:
    """The flat values, or what is wrong with them."""
    if (last := max(values, default=0)) >= size:
        return f"has {letter}_{last}, which is not declared"
    if len(values) < size:
        return f"has no value for {letter}_{next(i for i in range(size) if i not in values)}"
    return np.array([values[index] for index in range(size)])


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
