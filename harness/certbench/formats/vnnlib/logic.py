"""Conditions with negations and choices, and how they unfold into `and`, `or` and inequalities.

Conditions may share parts. Each knows its `size` and `height` as a tree, so that one which would
unfold past the limits is refused before any of that work.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from fractions import Fraction

from certbench.formats.vnnlib.arithmetic import Arithmetic, Polynomial
from certbench.formats.vnnlib.census import Census
from certbench.formats.vnnlib.conjunction import Conjunction, Rounding
from certbench.problem.formula import Inequality, Or

_SMALLEST, _LARGEST = sys.float_info.min, sys.float_info.max / 2
_ZERO = Fraction(0)


class AtMost:
    __slots__ = ("high", "low", "size")
    height = 1

    def __init__(self, low: Polynomial, high: Polynomial) -> None:
        self.low, self.high, self.size = low, high, len(low) + len(high)


class Not:
    __slots__ = ("height", "inner", "size")

    def __init__(self, inner: Condition) -> None:
        self.inner: Condition = inner
        self.size: int = inner.size
        self.height: int = inner.height


class All:
    def __init__(self, parts: Sequence[Condition]) -> None:
        self.parts = parts
        self.size: int = 1 + sum(part.size for part in parts)
        self.height: int = 1 + max((part.height for part in parts), default=0)


class Choice:
    """Each case is some guards and then a body. At any point, the guards of just one case hold."""

    def __init__(self, cases: Sequence[Sequence[Condition]]) -> None:
        self.cases = cases
        self.size: int = sum(1 + part.size for case in cases for part in case)
        self.height: int = 2 + max(part.height for case in cases for part in case)


Condition = AtMost | Not | All | Choice


def negation(condition: Condition) -> Condition:
    return condition.inner if isinstance(condition, Not) else Not(condition)


def any_of(parts: Sequence[Condition]) -> Condition:
    return Not(All([negation(part) for part in parts]))


def comparison(operator: str, left: Polynomial, right: Polynomial) -> Condition:
    if operator == "<=":
        return AtMost(left, right)
    if operator == ">=":
        return AtMost(right, left)
    if operator == "<":
        return Not(AtMost(right, left))
    if operator == ">":
        return Not(AtMost(left, right))
    return All([AtMost(left, right), AtMost(right, left)])


class Unfolder:
    def __init__(self, arithmetic: Arithmetic, census: Census, rounding: Rounding) -> None:
        self._arithmetic, self._census = arithmetic, census
        self._inputs, self._exact = rounding
        # For each strict limit on an input, the bound that is its negation.
        self.opposites: set[tuple[int, str, float]] = set()

    def add(
        self, condition: Condition, into: Conjunction, holds: bool = True, exact: bool = False
    ) -> None:
        """Add the condition, or its negation. With `exact`, no bound is rounded to float64."""
        if isinstance(condition, Not):
            condition, holds = condition.inner, not holds
        if isinstance(condition, AtMost):
            low, high = condition.low, condition.high
            if not holds:
                self._add_inequality(high, low, into, strict=True)
            elif exact or not self._add_bound(low, high, into):
                self._add_inequality(low, high, into, strict=False)
            return
        options: list[Conjunction] = []
        if isinstance(condition, Choice):
            # A rounded guard would overlap its negation, or leave a gap.
            for *guards, body in condition.cases:
                options.append(Conjunction())
                for guard in guards:
                    self.add(guard, options[-1], exact=True)
                self.add(body, options[-1], holds, exact=True)
        else:
            assert isinstance(condition, All)  # `negation` nests no Not
            for part in condition.parts:
                options += [] if holds else [Conjunction()]
                self.add(part, into if holds else options[-1], holds, exact)
            if holds:
                return
        self._census.add_disjuncts(len(options))
        into.parts.append(Or(tuple(option.formula() for option in options)))

    def _add_bound(self, low: Polynomial, high: Polynomial, into: Conjunction) -> bool:
        for side, term, limit in (("<", low, high), (">", high, low)):
            if len(term) != 1 or limit.keys() != {()}:
                continue
            ((monomial, coefficient),) = term.items()
            is_input = len(monomial) == 1 and monomial[0] < self._inputs and coefficient == 1
            if not is_input or monomial[0] in self._exact:
                continue
            # A limit at either end of float64's range would lose its meaning, so it stays exact.
            edge = _nearest(limit[()])
            if _SMALLEST <= abs(edge) <= _LARGEST or not limit[()]:
                into.bound([monomial[0]], side, [edge])
                return True
        return False

    def _add_inequality(
        self, low: Polynomial, high: Polynomial, into: Conjunction, *, strict: bool
    ) -> None:
        difference = self._arithmetic.apply("-", dict(low), high)
        limit = -difference.pop((), _ZERO)
        if terms := tuple(sorted(term for term in difference.items() if term[1])):
            into.parts.append(Inequality(terms, limit, strict))
            monomial, coefficient = terms[0]
            if strict and len(terms) == len(monomial) == 1 and monomial[0] < self._inputs:
                side = ">" if coefficient.numerator > 0 else "<"
                self.opposites.add((monomial[0], side, _nearest(limit / coefficient)))
        elif limit < 0 or (limit == 0 and strict):
            into.parts.append(Or(()))


def _nearest(number: Fraction) -> float:
    """NaN beyond float64's range."""
    try:
        return number.numerator / number.denominator
    except OverflowError:
        return math.nan
