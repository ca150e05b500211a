"""A VNN-LIB formula as boxes of inputs, each with the clauses that would violate it there."""

import itertools
import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from certbench.sdk import (
    And,
    Floats,
    Formula,
    Indices,
    Inequality,
    InputBounds,
    Or,
    Property,
    UnsupportedError,
)

MOST_LITERALS = 5_000_000

Literal = InputBounds | Inequality
Clause = tuple[Inequality, ...]


@dataclass(frozen=True, eq=False)
class Case:
    """Inputs that are asserted to be equal are merged, so the box may have fewer of them."""

    lower: Floats
    upper: Floats
    merged: Indices  # for each input of the property, its position in the box
    clauses: list[Clause]  # over the property's own variables


def cases_of(question: Property) -> list[Case]:
    """The cases whose box is not empty."""
    if _size(question.formula)[1] > MOST_LITERALS:
        raise UnsupportedError(
            f"as a disjunction of conjunctions, the property has over {MOST_LITERALS:,} constraints"
        )
    size = question.input_size
    # Most disjuncts share the very same bounds, whose box is then worked out once.
    by_source: dict[tuple[Literal, ...], list[Clause]] = {}
    for conjunction in _conjunctions(question.formula):
        inequalities = tuple(_normalised(i) for i in conjunction if isinstance(i, Inequality))
        on_inputs = [i for i in inequalities if i.terms and i.terms[-1][0][0] < size]
        bounds = (literal for literal in conjunction if isinstance(literal, InputBounds))
        by_source.setdefault((*bounds, *on_inputs), []).append(inequalities)

    cases: dict[bytes, Case] = {}
    for literals, clauses in by_source.items():
        equalities = _equalities([i for i in literals if isinstance(i, Inequality)])
        merged = _merge(size, equalities)
        lower, upper = _box(literals, merged)
        # Rounding to nearest keeps order, so these limits were crossed as decimals too.
        if (lower > upper).any():
            continue
        if not (bounded := np.isfinite(lower) & np.isfinite(upper)).all():
            number = np.flatnonzero(~bounded[merged])[0]
            raise UnsupportedError(f"input {number} has no finite lower and upper bound")
        key = lower.tobytes() + upper.tobytes() + merged.tobytes()
        cases.setdefault(key, Case(lower, upper, merged, [])).clauses.extend(
            tuple(i for i in clause if i not in equalities) if equalities else clause
            for clause in clauses
        )
    return list(cases.values())


def _size(formula: Formula) -> tuple[int, int]:
    """The conjunctions and the literals of the normal form, counted without expanding it."""
    if not isinstance(formula, And | Or):
        return 1, 1
    conjunctions, literals = int(isinstance(formula, And)), 0
    for count, length in map(_size, formula.parts):
        if isinstance(formula, Or):
            conjunctions, literals = conjunctions + count, literals + length
        else:
            conjunctions, literals = conjunctions * count, literals * count + length * conjunctions
        if max(conjunctions, literals) > MOST_LITERALS:
            return MOST_LITERALS + 1, MOST_LITERALS + 1
    return conjunctions, literals


def _conjunctions(formula: Formula) -> Iterator[tuple[Literal, ...]]:
    if isinstance(formula, Or):
        for part in formula.parts:
            yield from _conjunctions(part)
    elif isinstance(formula, And):
        for choice in itertools.product(*map(_conjunctions, formula.parts)):
            yield tuple(itertools.chain.from_iterable(choice))
    else:
        yield (formula,)


def _normalised(inequality: Inequality) -> Inequality:
    """Scaled so that the largest coefficient is ±1."""
    if any(len(monomial) != 1 for monomial, _ in inequality.terms):
        raise UnsupportedError("the property multiplies variables")
    scale = max((abs(coefficient) for _, coefficient in inequality.terms), default=1)
    if scale == 1:
        return inequality
    terms = tuple((monomial, coefficient / scale) for monomial, coefficient in inequality.terms)
    return Inequality(terms, inequality.limit / scale, inequality.strict)


def _equalities(inequalities: Sequence[Inequality]) -> set[Inequality]:
    """Those of the form x − y ≤ 0 that come with y − x ≤ 0."""
    orders = {
        inequality
        for inequality in inequalities
        if sorted(coefficient for _, coefficient in inequality.terms) == [-1, 1]
        and not (inequality.limit or inequality.strict)
    }
    return {
        order
        for order in orders
        if Inequality(tuple((monomial, -c) for monomial, c in order.terms), order.limit) in orders
    }


def _merge(size: int, equalities: set[Inequality]) -> Indices:
    groups = np.arange(size)
    if not equalities:
        return groups
    for equality in equalities:
        first, second = sorted(groups[monomial[0]] for monomial, _ in equality.terms)
        groups[groups == second] = first
    return np.unique(groups, return_inverse=True)[1]


def _box(literals: Sequence[Literal], merged: Indices) -> tuple[Floats, Floats]:
    size = merged.max() + 1
    lower, upper = np.full(size, -math.inf), np.full(size, math.inf)
    for literal in literals:
        if isinstance(literal, InputBounds):
            np.maximum.at(lower, merged[literal.variables], literal.lower)
            np.minimum.at(upper, merged[literal.variables], literal.upper)
        elif len(literal.terms) == 1:
            # It also stays in the clause, which is where its strictness is heeded.
            ((variable,), sign), limit = literal.terms[0], rounded_up(literal.limit)
            position = merged[variable]
            if sign > 0:
                upper[position] = min(upper[position], limit)
            else:
                lower[position] = max(lower[position], -limit)
    return lower, upper


def rounded_up(number: Fraction) -> float:
    largest = Fraction(sys.float_info.max)
    nearest = float(min(max(number, -largest), largest))
    return math.nextafter(nearest, math.inf) if nearest < number else nearest
