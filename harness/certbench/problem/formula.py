"""A VNN-LIB property. Its formula describes the violation, with the nesting that the file has.

Variables are numbered: the inputs of every network in declaration order, each tensor row-major,
and then the outputs in the same way.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import ClassVar

import numpy as np

from certbench.problem.arrays import Floats, Indices
from certbench.problem.network import Port
from certbench.problem.row import LARGEST, Replay, Witness, positive_excess

Monomial = tuple[int, ...]  # the variables that are multiplied; one in a linear term


@dataclass(frozen=True, eq=False, slots=True)
class InputBounds:
    """lower ≤ x ≤ upper for each listed input. A variable may be listed several times.

    These make up nearly all of a large file, so they are arrays. Each limit is the float64
    nearest to the decimal in the file, or infinite, and is zero only if that decimal is. A proof
    must therefore widen the limits other than zero by one unit in the last place.
    """

    variables: Indices
    lower: Floats
    upper: Floats

    def holds(self, values: Floats) -> bool:
        chosen = values[self.variables]
        return int(np.count_nonzero((self.lower <= chosen) & (chosen <= self.upper))) == len(chosen)


@dataclass(frozen=True, slots=True)
class Inequality:
    """The sum of the terms is at most `limit`, or below it if `strict`. Numbers are exact."""

    terms: tuple[tuple[Monomial, Fraction], ...]  # sorted, distinct, and none is zero
    limit: Fraction
    strict: bool = False

    def excess(self, values: Floats) -> Fraction:
        """By how much the sum passes the limit, without rounding."""
        # In integers, since a Fraction would reduce itself after every step.
        total, scale = -self.limit.numerator, self.limit.denominator
        for monomial, coefficient in self.terms:
            numerator, denominator = coefficient.as_integer_ratio()
            for variable in monomial:
                above, below = float(values[variable]).as_integer_ratio()
                numerator, denominator = numerator * above, denominator * below
            shared = math.gcd(scale, denominator)
            total = total * (denominator // shared) + numerator * (scale // shared)
            scale *= denominator // shared
        return Fraction(total, scale)

    def holds(self, values: Floats) -> bool:
        excess = self.excess(values).numerator
        return excess < 0 if self.strict else excess <= 0


@dataclass(frozen=True, eq=False, slots=True)
class And:
    parts: tuple[Formula, ...]

    def holds(self, values: Floats) -> bool:
        return all(part.holds(values) for part in self.parts)


@dataclass(frozen=True, eq=False, slots=True)
class Or:
    parts: tuple[Formula, ...]

    def holds(self, values: Floats) -> bool:
        return any(part.holds(values) for part in self.parts)


Formula = InputBounds | Inequality | And | Or


@dataclass(frozen=True)
class Declaration:
    """A network as the property declares it. Its tensors bind to the ONNX file's by order.

    A 1.0 file has one, named "", with flat tensors X and Y of element type "real".
    """

    name: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    equal_to: str | None = None
    hidden: tuple[str, ...] = ()  # the ONNX names of its hidden tensors, which lead `outputs`


@dataclass(frozen=True, eq=False)
class Property:
    """Is there an input that satisfies the formula? A witness is the flat vector of all inputs."""

    key: ClassVar[str] = "VNN-LIB"

    path: Path
    version: str  # "1.0" or "2.0"
    declarations: tuple[Declaration, ...]
    formula: Formula
    digest: str = field(default="", kw_only=True)  # of the bytes that it was read from

    @property
    def input_size(self) -> int:
        return sum(port.size for network in self.declarations for port in network.inputs)

    @property
    def output_size(self) -> int:
        return sum(port.size for network in self.declarations for port in network.outputs)

    @property
    def witness_size(self) -> int:
        return self.input_size

    def obstacle(self, witness: Floats) -> str:
        return ""

    def network_input(self, witness: Floats) -> Floats:
        return witness

    def is_violation(self, witness: Floats, outputs: Floats) -> bool:
        return self.formula.holds(np.concatenate([witness, outputs]))

    def judge(self, witness: Floats, outputs: Floats) -> Replay:
        """Whether a witness shows a violation if these are the outputs, or by what it misses."""
        if self.formula.holds(values := np.concatenate([witness, outputs])):
            return Replay(True, input_excess=0.0, excess=0.0)
        input_excess = _excess(self.formula, values, self.input_size)
        return Replay.missed(input_excess, _excess(self.formula, values, values.size))

    def depth(self, witness: Witness) -> float:
        """About how far the outputs can move and still be a violation."""
        values = np.concatenate([witness.inputs, witness.outputs])
        return _room(self.formula, values, self.input_size)

    def cast_excess(self, witness: Witness, ports: Sequence[Port]) -> float | None:
        """`Replay.cast_excess`, for networks with these inputs."""
        parts = np.split(witness.inputs, np.cumsum([port.size for port in ports])[:-1])
        with np.errstate(over="ignore", invalid="ignore"):
            cast = [part.astype(port.element_type) for port, part in zip(ports, parts, strict=True)]
        values = np.concatenate([*cast, witness.outputs], dtype=np.float64)
        if not np.isfinite(values).all():
            return None
        if self.formula.holds(values):
            return 0.0
        excess = _excess(self.formula, values, self.input_size, enforce_rest=True)
        return positive_excess(excess) if excess < LARGEST else None


def _excess(formula: Formula, values: Floats, count: int, enforce_rest: bool = False) -> float:
    """The least tolerance that satisfies the constraints on the first `count` variables.

    The other constraints are ignored, or with `enforce_rest` must hold as they are.
    """
    if isinstance(formula, InputBounds):
        chosen = values[formula.variables]
        return float(np.maximum(formula.lower - chosen, chosen - formula.upper).max(initial=0.0))
    if isinstance(formula, Inequality):
        if any(max(monomial) >= count for monomial, _ in formula.terms):
            return LARGEST if enforce_rest and not formula.holds(values) else 0.0
        return float(min(max(formula.excess(values), Fraction(0)), Fraction(LARGEST)))
    parts = [_excess(part, values, count, enforce_rest) for part in formula.parts]
    return max(parts, default=0.0) if isinstance(formula, And) else min(parts, default=LARGEST)


def _room(formula: Formula, values: Floats, inputs: int) -> float:
    if isinstance(formula, And | Or):
        parts = (_room(part, values, inputs) for part in formula.parts)
        return min(parts, default=math.inf) if isinstance(formula, And) else max(parts, default=0)
    if isinstance(formula, Inequality):
        factors = [abs(factor) for monomial, factor in formula.terms if max(monomial) >= inputs]
        if factors:
            room = -formula.excess(values) / sum(factors, Fraction(0))
            return float(min(max(room, Fraction(0)), Fraction(1e300)))
    return math.inf if formula.holds(values) else 0.0
