"""Arithmetic on polynomials with exact coefficients, within limits."""

import re
from decimal import Decimal
from fractions import Fraction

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
NUMBER = re.compile(r"[+-]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE]([+-]?[0-9]++))?")


def ratio(number: str) -> tuple[int, int]:
    """Exactly, and in half the time that Fraction takes to read it."""
    return Decimal(number).as_integer_ratio()


class Arithmetic:
    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        self._products_left = FREE_PRODUCTS + len(scanner.text) // 4

    def number(self, token: str) -> Polynomial | None:
        if not (number := NUMBER.fullmatch(token)):
            return None
        if len(token) > MAX_NUMBER_LENGTH or abs(int(number[1] or 0)) > MAX_EXPONENT:
            raise self._scanner.error(
                f"{quote(token)} passes the limit of {MAX_NUMBER_LENGTH} characters"
                f" or of exponent ±{MAX_EXPONENT}"
            )
        return {(): Fraction(*ratio(token))}

    def apply(self, operator: str, left: Polynomial, right: Polynomial) -> Polynomial:
        """It may change `left`, so that a long sum takes linear time."""
        if operator == "*":
            return self._multiply(left, right)
        if operator == "/":
            if right.keys() != {()} or not right[()]:
                raise self._scanner.error("a divisor must be a constant other than zero")
            return self._multiply(left, {(): 1 / right[()]})
        for monomial, coefficient in right.items():
            self._accumulate(left, monomial, -coefficient if operator == "-" else coefficient)
        return left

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
        if (
            abs(coefficient.numerator) | coefficient.denominator
        ).bit_length() > MAX_COEFFICIENT_BITS:
            raise self._scanner.error(f"a number passes the limit of {MAX_COEFFICIENT_BITS} bits")
        total[monomial] = coefficient
