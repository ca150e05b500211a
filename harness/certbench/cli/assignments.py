"""Writes a witness for `verify --serialise-assignments`: one ONNX TensorProto for each variable."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx

from certbench.cli.shared import tell
from certbench.judging.referee import Referee
from certbench.problem.arrays import Floats
from certbench.problem.formula import And, Formula, InputBounds, Or, Property
from certbench.problem.network import Port
from certbench.problem.row import Witness
from certbench.problem.suite import Instance


def write_assignments(
    folder: Path, instance: Instance, question: Property, witness: Witness
) -> None:
    """In the declared types if the witness survives rounding to them, and else in float64."""
    inputs = [port for network in question.declarations for port in network.inputs]
    outputs = [port for network in question.declarations for port in network.outputs]
    measured, rounded = Referee().check(instance, _rounded(question, inputs, witness.inputs))
    if measured.valid:
        witness = rounded
    else:
        tell("Rounded to its declared type, this is no witness, so it is written as float64.")
    for ports, flat in ((inputs, witness.inputs), (outputs, witness.outputs)):
        for port, values in zip(ports, _split(flat, ports), strict=True):
            array = values.reshape(port.shape).astype(_type(port) if measured.valid else np.float64)
            tensor = onnx.numpy_helper.from_array(array, port.name)
            (folder / f"{port.name}.pb").write_bytes(tensor.SerializeToString())


def _rounded(question: Property, ports: Sequence[Port], point: Floats) -> Floats:
    """Witnesses often lie on a bound, so round towards the inside of those that they meet."""
    lower, upper = np.full(point.size, -np.inf), np.full(point.size, np.inf)
    for bounds in _bounds(question.formula):
        if bounds.holds(point):
            np.maximum.at(lower, bounds.variables, bounds.lower)
            np.minimum.at(upper, bounds.variables, bounds.upper)
    parts = []
    pieces = (_split(flat, ports) for flat in (point, lower, upper))
    for port, values, least, most in zip(ports, *pieces, strict=True):
        with np.errstate(over="ignore"):
            cast = values.astype(_type(port))
        if port.is_whole:
            parts.append(values)
            continue
        inward = np.where(cast < least, np.inf, np.where(cast > most, -np.inf, cast))
        parts.append(np.nextafter(cast, inward.astype(cast.dtype)).astype(np.float64))
    return np.concatenate(parts)


def _bounds(formula: Formula) -> Iterator[InputBounds]:
    if isinstance(formula, InputBounds):
        yield formula
    elif isinstance(formula, And | Or):
        for part in formula.parts:
            yield from _bounds(part)


def _type(port: Port) -> str:
    """NumPy has no bfloat16, and a real is as precise as it can be."""
    return "float64" if port.element_type in ("real", "bfloat16") else port.element_type


def _split(values: Floats, ports: Sequence[Port]) -> list[Floats]:
    return np.split(values, np.cumsum([port.size for port in ports])[:-1])
