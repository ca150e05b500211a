"""The simplex method in exact arithmetic, for a property's own inequalities. Proofs rest on it.

Each inequality gets a slack, which must not be negative: limit − Σ terms, less an infinitesimal if
it is strict. Every monomial is a free variable. Pivots follow Bland's rule, and so never cycle
(Dutertre and de Moura, A fast linear-arithmetic solver for DPLL(T), 2006).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from certbench.sdk import Inequality

_ONE, _INFINITESIMAL = -1, -2  # the keys of a row's constant
_ZERO = Fraction(0)
_NOUGHT = _ZERO, _ZERO
# Work is counted in looks at a row. An operation on small fractions takes as long as so many.
_MOST_WORK, _FRACTION_WORK = 40_000_000, 30

_Row = dict[int, Fraction]


@dataclass
class Allowance:
    """Work that several tableaux share, worth a few seconds. Without it they know nothing."""

    left: int = _MOST_WORK


class Tableau:
    """Each basic variable as a sum over the others, which stand at zero."""

    def __init__(self, inequalities: Sequence[Inequality], allowance: Allowance) -> None:
        monomials = dict.fromkeys(monomial for row in inequalities for monomial, _ in row.terms)
        # The free variables come first, and then the slacks.
        self._numbers = {monomial: number for number, monomial in enumerate(monomials)}
        self._free, self._allowance = len(monomials), allowance
        self._rows: dict[int, _Row] = {}
        for slack, inequality in enumerate(inequalities, start=self._free):
            row = {self._numbers[monomial]: -factor for monomial, factor in inequality.terms}
            row |= {_ONE: inequality.limit, _INFINITESIMAL: Fraction(-inequality.strict)}
            self._rows[slack] = {key: factor for key, factor in row.items() if factor}
            allowance.left -= _FRACTION_WORK * len(row)
        self._negative = {slack for slack, row in self._rows.items() if _value(row) < _NOUGHT}

    def is_contradictory(self) -> bool:
        """Whether some slack is negative, and no variable can move so as to raise it."""
        while self._negative and self._allowance.left > 0:
            slack = min(self._negative)
            if (entering := self._raising(self._rows[slack], 1)) is None:
                return True
            self._pivot(slack, entering)
        return False

    def greatest(self, variable: int, sign: int) -> Fraction | None:
        """The supremum of sign·variable, if one is found. `is_contradictory` must come first."""
        if (number := self._numbers.get((variable,))) is None:
            return None
        while not self._negative and self._allowance.left > 0:
            objective = self._rows.get(number, {number: Fraction(1)})
            if (entering := self._raising(objective, sign)) is None:
                return sign * objective.get(_ONE, _ZERO)
            direction = 1 if sign * objective[entering] > 0 else -1
            stops = [
                ([part / abs(row[entering]) for part in _value(row)], slack)
                for slack, row in self._rows.items()
                if entering in row and slack >= self._free and direction * row[entering] < 0
            ]
            self._allowance.left -= len(self._rows)
            if not stops:
                break
            self._pivot(min(stops)[1], entering)
        return None

    def _raising(self, row: _Row, sign: int) -> int | None:
        """The first variable that can raise sign·row. A slack can only go up."""
        movable = (k for k, f in row.items() if k >= 0 and (k < self._free or sign * f > 0))
        return min(movable, default=None)

    def _pivot(self, leaving: int, entering: int) -> None:
        row = self._rows.pop(leaving) | {leaving: Fraction(-1)}
        pivot = row.pop(entering)
        solved = {key: -factor / pivot for key, factor in row.items()}
        changed = {number: own for number, own in self._rows.items() if entering in own}
        for own in changed.values():
            weight = own.pop(entering)
            for key, factor in solved.items():
                own[key] = own.get(key, _ZERO) + weight * factor
                if not own[key]:
                    del own[key]
        self._rows[entering] = changed[entering] = solved
        self._negative -= {leaving, *changed}
        self._negative |= {
            n for n, own in changed.items() if n >= self._free and _value(own) < _NOUGHT
        }
        digits = max(factor.denominator.bit_length() for factor in solved.values())
        operations = len(changed) * len(solved) * (2 + digits // 256)
        self._allowance.left -= len(self._rows) + _FRACTION_WORK * operations


def _value(row: _Row) -> tuple[Fraction, Fraction]:
    return row.get(_ONE, _ZERO), row.get(_INFINITESIMAL, _ZERO)
