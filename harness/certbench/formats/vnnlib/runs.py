"""Reads runs of plain comparisons in bulk. They make up nearly all of a large file.

A plain comparison is `<=` or `>=` between a variable and a number or another variable.
"""

import re
from fractions import Fraction
from functools import cache
from itertools import accumulate, compress, pairwise
from operator import not_

from certbench.formats.vnnlib.arithmetic import ONE, ratio
from certbench.formats.vnnlib.conjunction import Conjunction, Rounding, conjoin
from certbench.formats.vnnlib.declarations import NAME, VariableError, Variables
from certbench.formats.vnnlib.scanner import Scanner
from certbench.problem.formula import And, Formula, Inequality, InputBounds

_LONGEST_RUN = 2**16  # in characters: it bounds the memory that matching and splitting take

# Such a number is zero or within 1e±199, so it neither overflows nor rounds to zero.
_MODERATE = r"[+-]?+[0-9]{1,100}+(?:\.[0-9]{0,100}+)?(?:[eE][+-]?+[0-9]{1,2}+)?"
_VARIABLE = rf"{NAME}(?:\[[0-9,]*+\])?"
NUMBERED = rf"(?:[XY]_[0-9]++|{NAME}\[[0-9,]*+\])"  # no definition has such a name
_AND = re.compile(r"\(\s*+and")
_PUNCTUATION = str.maketrans("()=", "   ")
_ZERO, _MINUS_ONE = Fraction(0), -ONE


@cache
def _patterns(variable: str) -> list[re.Pattern[str]]:
    """For runs of comparisons that are bare, asserted, and grouped by `and`."""
    plain = rf"\s*+\(\s*+[<>]=\s++{variable}\s++(?:{_MODERATE}|{variable})\s*+\)"
    # No group is possessive: Python before 3.11.5 gets those wrong.
    members = plain, rf"\s*+\(\s*+assert{plain}\s*+\)", rf"\s*+\(\s*+and(?:{plain})+\s*+\)"
    return [re.compile(f"(?:{member})+", re.ASCII) for member in members]


class RunReader:
    """Each method takes a run from the scanner's position, and says whether there was one."""

    def __init__(self, scanner: Scanner, variables: Variables, rounding: Rounding) -> None:
        self._scanner = scanner
        self._variables = variables
        self._input_size, self._exact = rounding.inputs, rounding.exact
        self._bare, self._asserted, self._conjoined = _patterns(_VARIABLE)

    def beware_of_definitions(self) -> None:
        """From now on, a name without a number may stand for any term."""
        self._bare, self._asserted, self._conjoined = _patterns(NUMBERED)

    def assertions(self, into: Conjunction) -> bool:
        if run := self._scanner.match(self._asserted, _LONGEST_RUN):
            self._add(run, run, into, width=4)
        return bool(run)

    def conjuncts(self, into: Conjunction) -> bool:
        if run := self._scanner.match(self._bare, _LONGEST_RUN):
            self._add(run, run, into)
        return bool(run)

    def disjuncts(self, into: list[Formula]) -> bool:
        if run := self._scanner.match(self._conjoined, _LONGEST_RUN):
            bodies = _AND.split(run)[1:]
            lengths = [body.count("=") for body in bodies]
        elif run := self._scanner.match(self._bare, _LONGEST_RUN):
            bodies, lengths = [run], [1] * run.count("=")
        else:
            return False
        # The run is read as one conjunction, of which each disjunct then gets its slice.
        whole = Conjunction()
        bounds_before = [0, *accumulate(self._add(run, "".join(bodies), whole))]
        bounds = whole.bounds()
        for start, end in pairwise(accumulate(lengths, initial=0)):
            first, last = bounds_before[start], bounds_before[end]
            parts = whole.parts[start - first : end - last]
            if first < last:
                own = slice(first, last)
                parts.insert(
                    0, InputBounds(bounds.variables[own], bounds.lower[own], bounds.upper[own])
                )
            into.append(conjoin(parts))
        return True

    def _add(self, run: str, comparisons: str, into: Conjunction, width: int = 3) -> list[bool]:
        """Says of each comparison whether it became an input bound, or else one of the parts.

        Each has `width` words, of which the last three are its side and its operands.
        """
        words = comparisons.translate(_PUNCTUATION).split()
        sides, names, others = (words[width - back :: width] for back in (3, 2, 1))
        try:
            variables = list(map(self._variables.__getitem__, names))
            if not self._exact and max(variables) < self._input_size and _is_number(max(others)):
                into.bound(variables, "".join(sides), list(map(float, others)))
                return [True] * len(variables)
            is_bound = [
                variable < self._input_size and _is_number(other) and variable not in self._exact
                for variable, other in zip(variables, others, strict=True)
            ]
            rest = list(map(not_, is_bound))
            columns = (compress(column, rest) for column in (variables, sides, others))
            into.parts += map(self._inequality, *columns)
        except VariableError as error:
            token, cause = error.args
            offset = next(re.finditer(rf"\s{re.escape(token)}[\s)]", run)).start() + 1
            raise self._scanner.error(cause, self._scanner.position - len(run) + offset) from None
        into.bound(
            list(compress(variables, is_bound)),
            "".join(compress(sides, is_bound)),
            list(map(float, compress(others, is_bound))),
        )
        return is_bound

    def _inequality(self, variable: int, side: str, other: str) -> Formula:
        sign, opposite = (ONE, _MINUS_ONE) if side == "<" else (_MINUS_ONE, ONE)
        term = (variable,), sign
        if _is_number(other):
            numerator, denominator = ratio(other)
            limit = Fraction(numerator if side == "<" else -numerator, denominator)
            return Inequality((term,), limit)
        if (second := self._variables[other]) == variable:
            return And(())
        rival = (second,), opposite
        return Inequality((term, rival) if variable < second else (rival, term), _ZERO)


_is_number = "A".__gt__  # signs and digits sort before every name
