"""Reads assertions token by token, except that runs of plain comparisons are taken in bulk."""

import re
import sys
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise
from pathlib import Path

from certbench.errors import InputError
from certbench.formats.files import MEBIBYTE, as_hashed, decode, locate, read_hashed
from certbench.formats.vnnlib.arithmetic import Polynomial, TermReader
from certbench.formats.vnnlib.census import check_counts
from certbench.formats.vnnlib.conjunction import Conjunction
from certbench.formats.vnnlib.declarations import read_header
from certbench.formats.vnnlib.runs import RunReader
from certbench.formats.vnnlib.scanner import Scanner, quote
from certbench.garbage_collection import collector_paused
from certbench.problem.formula import And, Formula, Inequality, Or, Property

MAX_PROPERTY_BYTES = 512 * MEBIBYTE

_ODD_CASE = re.compile(r"\b(?:[xy]_\d|real\b|REAL|DECLARE|Declare|ASSERT|Assert|AND|And|OR|Or)")
_COMPARISONS = ("<=", ">=", "<", ">", "==", "=", "!=")
_SMALLEST, _LARGEST = Fraction(sys.float_info.min), Fraction(sys.float_info.max) / 2


@collector_paused()
def read_property(path: Path, digest: str = "") -> Property:
    """Raises ChangedError if a `digest` is given, and what was read has another."""
    with as_hashed(path, digest):
        path = locate(path)
    contents, digest = read_hashed(path, MAX_PROPERTY_BYTES, digest)
    # Only a comment can hold other than ASCII, so its encoding does not matter.
    scanner = Scanner(path, decode(path, contents, errors="replace"))
    del contents
    if "\0" in scanner.text:
        raise InputError(f"{path}: this is not UTF-8 text; save it as UTF-8")
    if not scanner.text or scanner.text.isspace():
        raise InputError(f"{path}: the file is empty, so it asks no question")
    if _ODD_CASE.search(scanner.text, 0, 2**16) and "declare-network" not in scanner.text.lower():
        # Version 1.0 has no names of the user's choosing, so letter case can mean nothing.
        scanner.text = scanner.text.lower().replace("x_", "X_").replace("y_", "Y_")
        scanner.text = scanner.text.replace("real", "Real")
    check_counts(scanner)
    return replace(_Reader(scanner).read(), digest=digest)


class _Reader:
    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        self._header = read_header(scanner)
        self._input_size = self._header.input_size
        self._terms = TermReader(scanner, self._header.variables)
        self._runs = RunReader(scanner, self._header)

    def read(self) -> Property:
        scanner, header = self._scanner, self._header
        assertions = Conjunction()
        asserted = False
        while True:
            if self._runs.assertions(assertions):
                asserted = True
                continue
            if not (token := scanner.token_or_end()):
                break
            if token != "(":
                raise scanner.error(f"expected '(', found {quote(token)}")
            scanner.command_start = scanner.position
            if scanner.position in header.scalar_runs:
                scanner.position = header.scalar_runs[scanner.position]
                continue
            scanner.expect("assert")
            self._formula(scanner.token(), assertions, 1)
            scanner.expect(")")
            asserted = True
        if not asserted:
            raise InputError(f"{scanner.path}: it has no assertion, so it asks no question")
        return Property(scanner.path, header.version, header.declarations, assertions.formula())

    def _formula(self, token: str, into: Conjunction, depth: int) -> None:
        scanner = self._scanner
        scanner.check_depth(depth)
        if token != "(":
            raise scanner.error(f"expected a comparison, 'and' or 'or', found {quote(token)}")
        operator = scanner.token()
        if operator in _COMPARISONS:
            self._comparison(operator, into, depth)
        elif operator == "and":
            self._conjunction(into, depth)
        elif operator == "or":
            self._disjunction(into, depth)
        else:
            known = " ".join(("and", "or", *_COMPARISONS))
            raise scanner.error(f"expected one of {known}, found {quote(operator)}")

    def _conjunction(self, into: Conjunction, depth: int) -> None:
        empty = True
        while True:
            if not self._runs.conjuncts(into):
                if (token := self._scanner.token()) == ")":
                    break
                self._formula(token, into, depth + 1)
            empty = False
        if empty:
            raise self._scanner.error("'and' has no operands")

    def _disjunction(self, into: Conjunction, depth: int) -> None:
        options: list[Formula] = []
        while True:
            if self._runs.disjuncts(options):
                continue
            if (token := self._scanner.token()) == ")":
                break
            option = Conjunction()
            self._formula(token, option, depth + 1)
            options.append(option.formula())
        if not options:
            raise self._scanner.error("'or' has no operands")
        into.parts.append(Or(tuple(options)))

    def _comparison(self, operator: str, into: Conjunction, depth: int) -> None:
        operands = self._terms.operands(depth)
        if len(operands) < 2 or (operator == "!=" and len(operands) > 2):
            raise self._scanner.error(f"{operator!r} needs two operands, not {len(operands)}")
        for left, right in pairwise(operands):
            if operator == "!=":
                sides = self._inequality(left, right, True), self._inequality(right, left, True)
                into.parts.append(Or(sides))
                continue
            strict = operator in ("<", ">")
            if operator[0] != ">":
                self._order(left, right, strict, into)
            if operator[0] != "<":
                self._order(right, left, strict, into)

    def _order(self, low: Polynomial, high: Polynomial, strict: bool, into: Conjunction) -> None:
        for side, term, limit in () if strict else (("<", low, high), (">", high, low)):
            if len(term) != 1 or limit.keys() != {()}:
                continue
            ((monomial, coefficient),) = term.items()
            is_input = len(monomial) == 1 and monomial[0] < self._input_size and coefficient == 1
            # A limit at either end of float64's range would lose its meaning, so it stays exact.
            if is_input and (not limit[()] or _SMALLEST <= abs(limit[()]) <= _LARGEST):
                into.bound([monomial[0]], side, [float(limit[()])])
                return
        into.parts.append(self._inequality(low, high, strict))

    def _inequality(self, low: Polynomial, high: Polynomial, strict: bool) -> Formula:
        difference = self._terms.add(dict(low), high, negate=True)
        limit = -difference.pop((), Fraction(0))
        if terms := tuple(sorted(term for term in difference.items() if term[1])):
            return Inequality(terms, limit, strict)
        return And(()) if limit > 0 or (limit == 0 and not strict) else Or(())
