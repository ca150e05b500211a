"""Writes questions as VNN-LIB, for tools that take nothing else."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from functools import cache

import numpy as np

from certbench.problem.arrays import Floats
from certbench.problem.formula import Declaration
from certbench.problem.labelled import Labelled
from certbench.problem.network import Network, Port

_DIGITS = 17
# Tools print six decimals or round to float32, which can leave a corner just outside its box.
_PRINTING_ERROR = 1e-6
_DROPPED = re.compile(r";[^\n]*+|\(\s*+declare-const\s[^()]*+\)")
_WORD = re.compile(r"[^\s()]+")
_NUMBER_START = re.compile(r"[+-]?\.?[0-9]")


def declare(network: Network, version: str) -> Declaration:
    """The declaration that the functions below write for a network."""
    if version == "1.0":
        inputs, outputs = (network.input_size,), (network.output_size,)
        return Declaration("", (Port("X", inputs, "real"),), (Port("Y", outputs, "real"),))
    return Declaration("N", _renamed(network.inputs, "X"), _renamed(network.outputs, "Y"))


def write_box(question: Labelled, network: Network, version: str) -> str:
    """A property over the network's own inputs, whose box contains all of the question's."""
    header, inputs, outputs = _variables(declare(network, version), version)
    lines = [header]
    limits = zip(inputs, _limits(question, False), _limits(question, True), strict=True)
    for name, lower, upper in limits:
        lines += [f"(assert (<= {name} {upper}))", f"(assert (>= {name} {lower}))"]
    violations = question.requirement.violations(question.sample, outputs)
    if len(violations) == 1:  # not every reader takes an `or` of one operand
        return "\n".join([*lines, f"(assert {violations[0]})\n"])
    return "\n".join([*lines, "(assert (or", *(f"    (and {v})" for v in violations), "))\n"])


def box_point(question: Labelled, inputs: Floats) -> Floats:
    """The perturbed sample behind a witness of `write_box`'s property.

    What rounding put outside the box is moved back. A value that is really outside stays there.
    """
    sample = question.sample
    normalised = np.empty_like(inputs)
    normalised[sample.network_order()] = inputs
    std = sample.spread(sample.std)
    with np.errstate(all="ignore"):  # replay refuses what is not finite
        point = normalised * std + sample.spread(sample.mean)
        inside = point.clip(*question.box())
        slack = _PRINTING_ERROR * np.abs(std) * np.maximum(1, np.abs(normalised))
        return np.where(np.isfinite(point) & (np.abs(point - inside) <= slack), inside, point)


def upgrade(text: str, network: Network) -> str:
    """A 1.0 property that has been read without error, in 2.0. Every number keeps its value."""
    header, inputs, outputs = _variables(declare(network, "2.0"), "2.0")
    words = {"=": "=="}
    for letter, names in (("X", inputs), ("Y", outputs)):
        words.update((f"{letter}_{index}", name) for index, name in enumerate(names))

    def translate(found: re.Match[str]) -> str:
        word = found[0]
        return _plain(Decimal(word)) if _NUMBER_START.match(word) else words.get(word, word)

    return f"{header}\n{_WORD.sub(translate, _DROPPED.sub('', text)).strip()}\n"


def _renamed(ports: Sequence[Port], letter: str) -> tuple[Port, ...]:
    """ONNX allows names that VNN-LIB does not."""
    return tuple(
        replace(port, name=letter if len(ports) == 1 else f"{letter}{number}")
        for number, port in enumerate(ports)
    )


def _variables(network: Declaration, version: str) -> tuple[str, list[str], list[str]]:
    """The text that declares them, and the names of the flat inputs and outputs."""
    sides = network.inputs, network.outputs
    if version == "1.0":
        inputs, outputs = ([f"{port.name}_{i}" for i in range(port.size)] for (port,) in sides)
        header = "".join(f"(declare-const {name} Real)\n" for name in inputs + outputs)
        return header, inputs, outputs
    inputs, outputs = (
        [port.name + _indices(at) for port in ports for at in np.ndindex(port.shape)]
        for ports in sides
    )
    tensors = "".join(
        f"\n    (declare-{role} {port.name} {port.element_type} {_indices(port.shape) or '[]'})"
        for role, ports in zip(("input", "output"), sides, strict=True)
        for port in ports
    )
    return f"(vnnlib-version <2.0>)\n(declare-network {network.name}{tensors}\n)\n", inputs, outputs


def _indices(numbers: Sequence[int]) -> str:
    return f"[{','.join(map(str, numbers))}]" if numbers else ""


def _limits(question: Labelled, upper: bool) -> Iterator[str]:
    """One side of the normalised box, in the network's order.

    Each step increases with its first operand (deviations are positive) and rounds outward, so
    the limit holds in real arithmetic. It also covers the float64 corner that replay accepts.
    """
    sample, outward = question.sample, Context(_DIGITS, ROUND_CEILING if upper else ROUND_FLOOR)

    @cache
    def limit(edge: Decimal, mean: float, std: float, corner: float) -> str:
        exact = outward.divide(outward.subtract(edge, Decimal(mean)), Decimal(std))
        return _plain((max if upper else min)(exact, outward.plus(Decimal(corner))))

    order = sample.network_order()
    edges = np.fromiter(question.edges(upper, outward), object)
    columns = edges, sample.spread(sample.mean), sample.spread(sample.std)
    corners = sample.network_input(question.box()[upper])
    return map(limit, *(column[order].tolist() for column in columns), corners.tolist())


def _plain(number: Decimal) -> str:
    """With a point and no exponent, as 2.0 requires."""
    digits = f"{number if number else Decimal(0):f}"
    return digits if "." in digits else f"{digits}.0"
