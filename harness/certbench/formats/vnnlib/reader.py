"""Reads assertions token by token, except that runs of plain comparisons are taken in bulk."""

import re
from pathlib import Path

from certbench.errors import InputError
from certbench.formats.files import MEBIBYTE, as_hashed, decode, locate, read_hashed
from certbench.formats.vnnlib.arithmetic import Arithmetic
from certbench.formats.vnnlib.census import Census
from certbench.formats.vnnlib.conjunction import Conjunction, Rounding, bounded_at
from certbench.formats.vnnlib.declarations import Header, read_header
from certbench.formats.vnnlib.expressions import ExpressionReader
from certbench.formats.vnnlib.logic import Unfolder
from certbench.formats.vnnlib.runs import RunReader
from certbench.formats.vnnlib.scanner import Scanner, quote
from certbench.garbage_collection import collector_paused
from certbench.problem.formula import Declaration, Formula, Or, Property

MAX_PROPERTY_BYTES = 512 * MEBIBYTE

_ODD_CASE = re.compile(r"\b(?:[xy]_\d|real\b|REAL|DECLARE|Declare|ASSERT|Assert|AND|And|OR|Or)")
_OWN_NAMES = re.compile(r"\(\s*+(?:declare-network|define-|let\b)", re.IGNORECASE)
_CONNECTIVE = re.compile(r"\s*+\(\s*+(?:and|or)(?=[\s()])")
_CLOSING = re.compile(r"\s*+\)")
_REMARKS = ("set-logic", "set-info", "set-option", "get-model", "get-value", "get-info", "echo")
_ENDINGS = ("check-sat", "exit")


@collector_paused()
def read_property(path: Path, digest: str = "", *, exact: bool = False) -> Property:
    """Raises ChangedError if a `digest` is given, and what was read has another.

    With `exact`, bounds on inputs are inequalities too, which takes far more memory.
    """
    scanner, digest = _scan(path, digest)
    census, header = Census(scanner), read_header(scanner)
    start, inputs = scanner.position, 0 if exact else header.input_size
    reader = _Reader(scanner, census, header, Rounding(inputs))
    formula, opposites = reader.read(), reader.unfolder.opposites
    # Rounded, x ≤ 0.1 would overlap x > 0.1. Where both occur, that input is read again exactly.
    if opposites and (opposed := frozenset(bounded_at(formula, opposites))):
        scanner.position = start
        formula = _Reader(scanner, Census(scanner), header, Rounding(inputs, opposed)).read()
    return Property(scanner.path, header.version, header.declarations, formula, digest=digest)


def read_declarations(path: Path, digest: str = "") -> tuple[Declaration, ...]:
    return read_header(_scan(path, digest)[0]).declarations


def _scan(path: Path, digest: str) -> tuple[Scanner, str]:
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
    if _ODD_CASE.search(scanner.text, 0, 2**16) and not _OWN_NAMES.search(scanner.text):
        # Without names of the user's choosing, letter case can mean nothing.
        scanner.text = scanner.text.lower().replace("x_", "X_").replace("y_", "Y_")
        scanner.text = scanner.text.replace("real", "Real")
    return scanner, digest


class _Reader:
    """Takes the commands, and the `and`s and `or`s at the top of each assertion."""

    def __init__(
        self, scanner: Scanner, census: Census, header: Header, rounding: Rounding
    ) -> None:
        self._scanner, self._census, self._scalar_runs = scanner, census, header.scalar_runs
        arithmetic = Arithmetic(scanner)
        self._expressions = ExpressionReader(scanner, header.variables, arithmetic, census)
        self.unfolder = Unfolder(arithmetic, census, rounding)
        self._runs = RunReader(scanner, header.variables, rounding)

    def read(self) -> Formula:
        scanner, assertions = self._scanner, Conjunction()
        asserted, ending = False, ""
        while True:
            if not ending and self._runs.assertions(assertions):
                asserted = True
                continue
            if not (token := scanner.token_or_end()):
                break
            if token != "(":
                raise scanner.error(f"expected '(', found {quote(token)}")
            scanner.command_start = scanner.position
            if scanner.position in self._scalar_runs:
                scanner.position = self._scalar_runs[scanner.position]
            elif (command := scanner.token()) == "assert":
                if ending:
                    raise scanner.error(f"an assertion follows {ending}; a file asks one question")
                self._formula(assertions, 1)
                scanner.expect(")")
                asserted = True
            elif command in ("define-fun", "define-const"):
                self._expressions.define(has_parameters=command == "define-fun")
                self._runs.beware_of_definitions()
            elif command in _ENDINGS:
                ending = command
                scanner.expect(")")
            elif command in _REMARKS:
                scanner.rest()
            else:
                raise scanner.error(f"expected 'assert' or 'define-fun', found {quote(command)}")
        if not asserted:
            raise InputError(f"{scanner.path}: it has no assertion, so it asks no question")
        return assertions.formula()

    def _formula(self, into: Conjunction, depth: int) -> None:
        self._scanner.check_depth(depth)
        if not (opening := self._scanner.match(_CONNECTIVE)):
            self.unfolder.add(self._expressions.condition(depth), into)
        elif opening.endswith("and"):
            self._conjunction(into, depth)
        else:
            self._disjunction(into, depth)

    def _conjunction(self, into: Conjunction, depth: int) -> None:
        if self._scanner.match(_CLOSING):
            raise self._scanner.error("'and' has no operands")
        while not self._scanner.match(_CLOSING):
            if not self._runs.conjuncts(into):
                self._formula(into, depth + 1)

    def _disjunction(self, into: Conjunction, depth: int) -> None:
        options: list[Formula] = []
        while not self._scanner.match(_CLOSING):
            before = len(options)
            if not self._runs.disjuncts(options):
                option = Conjunction()
                self._formula(option, depth + 1)
                options.append(option.formula())
            self._census.add_disjuncts(len(options) - before)
        if not options:
            raise self._scanner.error("'or' has no operands")
        into.parts.append(Or(tuple(options)))
