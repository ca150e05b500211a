"""Reads expressions, with the names that `let` and `define-fun` give."""

import re
from dataclasses import dataclass

from certbench.formats.vnnlib.arithmetic import NUMBER, ONE, Arithmetic
from certbench.formats.vnnlib.census import Census
from certbench.formats.vnnlib.declarations import NUMBER_TYPE, VariableError, Variables
from certbench.formats.vnnlib.logic import All, Condition, Not
from certbench.formats.vnnlib.runs import NUMBERED
from certbench.formats.vnnlib.scanner import Scanner, quote
from certbench.formats.vnnlib.terms import OPERATORS, Operators, Value, is_number, size_of

_TRUTHS: dict[str, Condition] = {"true": All(()), "false": Not(All(()))}
_RESERVED = frozenset(("(", ")", "!", "let", *OPERATORS, *_TRUTHS))


@dataclass(frozen=True)
class _Function:
    """Its body is read again for each call."""

    parameters: dict[str, bool]  # whether each is a number
    gives_number: bool
    start: int
    end: int
    cost: int  # the tokens that a call reads, with those of the calls that it makes


class ExpressionReader:
    def __init__(
        self, scanner: Scanner, variables: Variables, arithmetic: Arithmetic, census: Census
    ) -> None:
        self._scanner, self._variables, self._census = scanner, variables, census
        self._arithmetic, self._operators = arithmetic, Operators(scanner, arithmetic, census)
        self._constants: dict[str, tuple[Value, int]] = {}  # and where each definition ends
        self._functions: dict[str, _Function] = {}
        self._locals: dict[str, Value | None] = {}
        self._in_call = False

    def condition(self, depth: int) -> Condition:
        value = self._value(token := self._scanner.token(), depth)
        if isinstance(value, (dict, list)):
            found = "a number" if token == "(" else quote(token)
            raise self._scanner.error(f"expected a condition, found {found}")
        self._scanner.check_depth(depth - 1 + value.height)
        return value

    def define(self, *, has_parameters: bool) -> None:
        """Take the rest of a define-fun or define-const."""
        scanner, name = self._scanner, self._name()
        if name in self._constants or name in self._functions or self._variables.declares(name):
            raise scanner.error(f"{quote(name)} is declared twice")
        if re.fullmatch(NUMBERED, name):
            raise scanner.error(f"the name {quote(name)} is kept for inputs and outputs")
        parameters: dict[str, bool] = {}
        if has_parameters:
            scanner.expect("(")
            while parameter := self._next_binding(parameters):
                parameters[parameter] = self._sort()
                scanner.expect(")")
        gives_number, start = self._sort(), scanner.position
        if not parameters:
            value = self._body(name, gives_number, 1)
            self._constants[name] = value, scanner.position
            return
        tokens = scanner.rest()
        # A long word takes as long to read as many short ones.
        cost = len(tokens) + (scanner.position - start) // 64
        cost += sum(self._functions[token].cost for token in tokens if token in self._functions)
        function = _Function(parameters, gives_number, start, scanner.position, min(cost, 2**63))
        self._functions[name] = function

    def _value(self, token: str, depth: int) -> Value:
        if token != "(":
            return self._atom(token)
        scanner = self._scanner
        scanner.check_depth(depth)
        head = scanner.token()
        if head == "let":
            return self._let(depth)
        if head == "!":  # what follows the term only annotates it
            value = self._value(scanner.token(), depth + 1)
            if (notes := scanner.rest())[0][0] != ":" or "(" in notes:
                raise scanner.error("expected (! term :named name)")
            return value
        function = self._functions.get(head)
        if head not in OPERATORS and not (function and function.end <= scanner.position):
            known = " ".join((*OPERATORS, "let"))
            raise scanner.error(
                f"expected one of {known}, or an earlier define-fun, found {quote(head)}"
            )
        operands = []
        while (token := scanner.token()) != ")":
            operands.append(self._value(token, depth + 1))
        if function:
            return self._call(head, function, operands, depth)
        return self._operators.apply(head, operands)

    def _atom(self, token: str) -> Value:
        if number := self._arithmetic.number(token):
            return number
        if (value := self._locals.get(token)) is None and token in self._constants:
            constant, end = self._constants[token]
            value = constant if end <= self._scanner.position else None
        if value is not None:
            self._census.expand(size_of(value))
            return dict(value) if isinstance(value, dict) else value
        try:
            return {(self._variables[token],): ONE}
        except VariableError as error:
            if token in _TRUTHS:
                return _TRUTHS[token]
            raise self._scanner.error(error.args[1]) from None

    def _let(self, depth: int) -> Value:
        """The values are all read before any of the names holds."""
        scanner, bound = self._scanner, dict[str, Value]()
        scanner.expect("(")
        while name := self._next_binding(bound):
            bound[name] = self._value(scanner.token(), depth + 1)
            scanner.expect(")")
        shadowed = {name: self._locals.get(name) for name in bound}
        self._locals.update(bound)
        value = self._value(scanner.token(), depth + 1)
        self._locals.update(shadowed)
        scanner.expect(")")
        return value

    def _call(self, name: str, function: _Function, operands: list[Value], depth: int) -> Value:
        scanner, kinds = self._scanner, list(function.parameters.values())
        if list(map(is_number, operands)) != kinds:
            sorts = " ".join("Real" if kind else "Bool" for kind in kinds)
            raise scanner.error(f"{quote(name)} takes ({sorts})")
        if not self._in_call:
            self._census.expand(function.cost)
        caller = scanner.position, self._locals, self._in_call
        self._locals = dict(zip(function.parameters, operands, strict=True))
        scanner.position, self._in_call = function.start, True
        value = self._body(name, function.gives_number, depth + 1)
        scanner.position, self._locals, self._in_call = caller
        return value

    def _body(self, name: str, gives_number: bool, depth: int) -> Value:
        value = self._value(self._scanner.token(), depth)
        if is_number(value) != gives_number:
            raise self._scanner.error(f"the body of {quote(name)} is not of its declared sort")
        self._scanner.expect(")")
        return value

    def _next_binding(self, earlier: dict[str, bool] | dict[str, Value]) -> str:
        """The name that opens the next pair of a list, or "" at its end."""
        if (token := self._scanner.token()) == ")":
            return ""
        if token != "(":
            raise self._scanner.error(f"expected '(' and a name, found {quote(token)}")
        if (name := self._name()) in earlier:
            raise self._scanner.error(f"{quote(name)} is declared twice")
        return name

    def _name(self) -> str:
        name = self._scanner.token()
        if name in _RESERVED or NUMBER.fullmatch(name) or "[" in name:
            raise self._scanner.error(f"expected a name, found {quote(name)}")
        return name

    def _sort(self) -> bool:
        """Whether it is a number."""
        sort = self._scanner.token()
        if sort.lower() != "int" and not NUMBER_TYPE.fullmatch(sort.lower()):
            raise self._scanner.error(f"expected Real, Int or Bool, found {quote(sort)}")
        return sort.lower() != "bool"
