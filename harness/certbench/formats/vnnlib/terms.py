"""What each of SMT-LIB's operators makes of its operands, which are numbers or conditions."""

from collections.abc import Iterator
from itertools import combinations, pairwise
from typing import Any

from certbench.formats.vnnlib.arithmetic import Arithmetic, Polynomial
from certbench.formats.vnnlib.census import Census
from certbench.formats.vnnlib.logic import All, Choice, Condition, any_of, comparison, negation
from certbench.formats.vnnlib.scanner import Scanner

Guards = tuple[Condition, ...]
Cases = list[
    tuple[Guards, Polynomial]
]  # what `ite` makes of numbers; the guards exclude each other
Number = Polynomial | Cases
Value = Number | Condition

_ARITHMETIC, _ORDERS = ("+", "-", "*", "/"), ("<=", ">=", "<", ">")
_ANY = 2**63
# The fewest and the most operands, and whether they are numbers. None allows either, if all agree.
OPERATORS: dict[str, tuple[int, int, bool | None]] = {
    **dict.fromkeys(("+", "-", "*"), (1, _ANY, True)),
    **dict.fromkeys(("/", *_ORDERS), (2, _ANY, True)),
    **dict.fromkeys(("=", "==", "distinct"), (2, _ANY, None)),
    "!=": (2, 2, None),
    **dict.fromkeys(("and", "or"), (1, _ANY, False)),
    **dict.fromkeys(("=>", "xor"), (2, _ANY, False)),
    "not": (1, 1, False),
    "ite": (3, 3, None),
}


def is_number(value: Value) -> bool:
    return isinstance(value, (dict, list))


def size_of(value: Value) -> int:
    if isinstance(value, dict):
        return len(value)
    if isinstance(value, list):
        return sum(len(term) + sum(guard.size for guard in guards) for guards, term in value)
    return value.size


class Operators:
    """Whatever an operator repeats is charged to the census first."""

    def __init__(self, scanner: Scanner, arithmetic: Arithmetic, census: Census) -> None:
        self._scanner, self._arithmetic, self._census = scanner, arithmetic, census

    def apply(self, operator: str, operands: list[Any]) -> Value:
        """It may change an operand that is a polynomial."""
        if len(operands) == 2 and type(operands[0]) is type(operands[1]) is dict:  # nearly always
            if operator in _ORDERS:
                return comparison(operator, *operands)
            if operator in _ARITHMETIC:
                return self._arithmetic.apply(operator, *operands)
        self._check(operator, operands)
        if operator in _ARITHMETIC:
            result: Number = {} if operator == "-" and len(operands) == 1 else operands.pop(0)
            for operand in operands:
                result = self._calculate(operator, result, operand)
            return result
        if operator == "and":
            return All(operands)
        if operator == "or":
            return any_of(operands)
        if operator == "not":
            return negation(operands[0])
        if operator == "=>":  # it groups to the right
            return any_of([*map(negation, operands[:-1]), operands[-1]])
        if operator == "xor":
            odd: Condition = operands[0]
            for operand in operands[1:]:
                odd = negation(self._compare("=", odd, operand))
            return odd
        if operator == "ite":
            return self._choose(*operands)
        if operator in ("distinct", "!="):
            self._census.expand((len(operands) - 2) * sum(map(size_of, operands)))
            parts = [negation(self._compare("=", *pair)) for pair in combinations(operands, 2)]
        else:
            parts = [self._compare(operator, *pair) for pair in pairwise(operands)]
        return parts[0] if len(parts) == 1 else All(parts)

    def _check(self, operator: str, operands: list[Value]) -> None:
        fewest, most, numbers = OPERATORS[operator]
        if not fewest <= len(operands) <= most:
            needed = ("one operand", "two operands", "three operands")[fewest - 1]
            raise self._scanner.error(f"{operator!r} needs {needed}, not {len(operands)}")
        if operator == "ite":
            if is_number(operands[0]):
                raise self._scanner.error("'ite' starts with a condition, not a number")
            operands = operands[1:]
        kinds = set(map(is_number, operands))
        if len(kinds) > 1 or numbers not in (None, *kinds):
            taken = {True: "numbers", False: "conditions", None: "numbers or conditions, not both"}
            raise self._scanner.error(f"{operator!r} takes {taken[numbers]}")

    def _calculate(self, operator: str, left: Number, right: Number) -> Number:
        if isinstance(left, dict) and isinstance(right, dict):
            return self._arithmetic.apply(operator, left, right)
        return [
            (guards, self._arithmetic.apply(operator, dict(first), second))
            for guards, first, second in self._pairs(left, right)
        ]

    def _compare(self, operator: str, left: Any, right: Any) -> Condition:
        if isinstance(left, dict) and isinstance(right, dict):
            return comparison(operator, left, right)
        if is_number(left):
            pairs = self._pairs(left, right)
            return Choice([(*guards, comparison(operator, a, b)) for guards, a, b in pairs])
        self._census.expand(left.size + right.size)
        return Choice([(left, right), (negation(left), negation(right))])

    def _choose(self, guard: Condition, then: Any, otherwise: Any) -> Value:
        branches = (guard, then), (negation(guard), otherwise)
        if not is_number(then):
            self._census.expand(guard.size)
            return Choice(branches)
        cases = [((own, *rest), term) for own, value in branches for rest, term in _cases(value)]
        self._census.expand(len(cases) * guard.size)
        return cases

    def _pairs(
        self, left: Number, right: Number
    ) -> Iterator[tuple[Guards, Polynomial, Polynomial]]:
        firsts, seconds = _cases(left), _cases(right)
        self._census.expand(len(seconds) * size_of(left) + len(firsts) * size_of(right))
        return ((own + other, a, b) for own, a in firsts for other, b in seconds)


def _cases(number: Number) -> Cases:
    return [((), number)] if isinstance(number, dict) else number
