"""Reads arithmetic terms as polynomials with exact coefficients."""

import re
from decimal import Decimal
from fractions import Fraction

from certbench.formats.vnnlib.declarations import VariableError, Variables
from certbench.formats.vnnlib.scanner import Scanner, quote
from certbench.problem.formula import Monomial

MAX_NUMBER_LENGTH = 2000
MAX_EXPONENT = 1000
MAX_COEFFICIENT_BITS = 16384
MAX_DEGREE = 64
# Multiplying out may form this many products, and one more for every 4 characters of the file.
FREE_PRODUCTS = 100_000

Polynomial = dict[Monomial, Fraction]  # the constant is under ()

ONE = Fraction(1)
_NUMBER = re.compile(r"[+-]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE]([+-]?[0-9]++))?")


def ratio(number: str) -> tuple[int, int]:
    """Exactly, and in half the time that Fraction takes to read it."""
    return Decimal(number).as_integer_ratio()


class TermReader:
    def __init__(self, scanner: Scanner, variables: Variables) -> None:
        self._scanner = scanner
        self._variables = variables
        self._products_left = FREE_PRODUCTS + len(scanner.text) // 4

    def operands(self, depth: int) -> list[Polynomial]:
        """The terms up to the next closing parenthesis, which is taken too."""
        self._scanner.check_depth(depth)
        terms = []
        while (token := self._scanner.token()) != ")":
            terms.append(self._operation(depth + 1) if token == "(" else self._atom(token))
        return terms

    def add(self, total: Polynomial, term: Polynomial, negate: bool = False) -> Polynomial:
        """Adds to `total` in place, so that a long sum takes linear time."""
        for monomial, coefficient in term.items():
            self._accumulate(total, monomial, -coefficient if negate else coefficient)
        return total

    def _atom(self, token: str) -> Polynomial:
        if number := _NUMBER.fullmatch(token):
            if len(token) > MAX_NUMBER_LENGTH or abs(int(number[1] or 0)) > MAX_EXPONENT:
                raise self._scanner.error(
                    f"{quote(token)} passes the limit of {MAX_NUMBER_LENGTH} characters"
                    f" or of exponent ±{MAX_EXPONENT}"
                )
            return {(): Fraction(*ratio(token))}
        try:
            return {(self._variables[token],): ONE}
        except VariableError as error:
            raise self._scanner.error(error.args[1]) from None

    def _operation(self, depth: int) -> Polynomial:
        operator = self._scanner.token()
        if operator not in ("+", "-", "*", "/"):
            raise self._scanner.error(f"expected one of + - * /, found {quote(operator)}")
        operands = self.operands(depth)
        if len(operands) < (2 if operator == "/" else 1):
            raise self._scanner.error(f"{operator!r} has too few operands")
        result, *others = operands
        if operator == "-" and not others:
            return self.add({}, result, negate=True)
        for other in others:
            if operator in "+-":
                self.add(result, other, negate=operator == "-")
            elif operator == "*":
                result = self._multiply(result, other)
            elif other.keys() == {()} and other[()]:
                result = self._multiply(result, {(): 1 / other[()]})
            else:
                raise self._scanner.error("a divisor must be a constant other than zero")
        return result

    def _multiply(self, left: Polynomial, right: Polynomial) -> Polynomial:
        self._products_left -= len(left) * len(right)
        if self._products_left < 0:
            raise self._scanner.error("multiplying out the products passes the limit on terms")
        if max(map(len, left)) + max(map(len, right)) > MAX_DEGREE:
            raise self._scanner.error(f"a product passes the limit of degree {MAX_DEGREE}")
        product: Polynomial = {}
        for first, factor in left.items():
            for second, coefficient in right.items():
                scaled = factor if coefficient is ONE else factor * coefficient
                self._accumulate(product, tuple(sorted(first + second)), scaled)
        return product

    def _accumulate(self, total: Polynomial, monomial: Monomial, coefficient: Fraction) -> None:
        if monomial in total:
            coefficient += total[monomial]
        if max(map(int.bit_length, coefficient.as_integer_ratio())) > MAX_COEFFICIENT_BITS:
            raise self._scanner.error(f"a number passes the limit of {MAX_COEFFICIENT_BITS} bits")
        total[monomial] = coefficient
