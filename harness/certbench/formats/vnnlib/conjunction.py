"""Collects the members of a conjunction, with all its input bounds in one record."""

from array import array
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from certbench.problem.formula import And, Formula, InputBounds, Or


class Rounding(NamedTuple):
    """Bounds on the first `inputs` variables, less the `exact` ones, are kept as float64."""

    inputs: int
    exact: frozenset[int] = frozenset()


class Conjunction:
    def __init__(self) -> None:
        self.parts: list[Formula] = []
        self._variables = array("q")
        self._limits = array("d")
        self._sides = bytearray()

    def bound(self, variables: list[int], sides: str, limits: list[float]) -> None:
        """`sides` has a character for each variable: '<' for an upper limit, '>' for a lower."""
        self._variables.fromlist(variables)
        self._limits.fromlist(limits)
        self._sides += sides.encode()

    def bounds(self) -> InputBounds:
        limits = np.frombuffer(self._limits)
        is_upper = np.frombuffer(self._sides, np.uint8) == ord("<")
        return InputBounds(
            np.array(self._variables, np.int64),
            np.where(is_upper, -np.inf, limits),
            np.where(is_upper, limits, np.inf),
        )

    def formula(self) -> Formula:
        return conjoin([self.bounds(), *self.parts] if self._variables else self.parts)


def conjoin(parts: list[Formula]) -> Formula:
    return parts[0] if len(parts) == 1 else And(tuple(parts))


def bounded_at(formula: Formula, limits: set[tuple[int, str, float]]) -> Iterator[int]:
    """The inputs that have a bound among these, each a variable, a side and a limit."""
    if isinstance(formula, InputBounds):
        for side, own in ((">", formula.lower), ("<", formula.upper)):
            for variable, limit in zip(formula.variables.tolist(), own.tolist(), strict=True):
                if (variable, side, limit) in limits:
                    yield variable
    elif isinstance(formula, And | Or):
        for part in formula.parts:
            yield from bounded_at(part, limits)
