"""The products of variables that a property names, as nodes of a graph."""

from collections.abc import Collection

import numpy as np

from certbench.sdk import Variable
from certbench_verifiers.operations.translation import Builder

Monomial = tuple[int, ...]


def with_products(
    builder: Builder, variables: Variable, first: int, monomials: Collection[Monomial]
) -> tuple[Variable, dict[Monomial, int]]:
    """The variables, whose numbers start at `first`, and after them the products of several.

    Also gives each monomial's position. Products that wait for no other share a node.
    """
    places: dict[Monomial, int] = {m: m[0] - first for m in monomials if len(m) == 1}
    factors: dict[Monomial, tuple[Monomial, Monomial]] = {}
    pending = sorted(m for m in monomials if len(m) > 1)
    while pending:
        if len(monomial := pending.pop()) == 1:
            places[monomial] = monomial[0] - first
        elif monomial not in factors:
            # Dealt out in turn, a product of even powers is a square, and so never negative.
            ordered = tuple(sorted(monomial))
            factors[monomial] = ordered[::2], ordered[1::2]
            pending += factors[monomial]
    while factors:
        ready = [m for m, pair in factors.items() if all(factor in places for factor in pair)]
        for is_square in (True, False):
            if group := [m for m in ready if (factors[m][0] == factors[m][1]) == is_square]:
                positions = np.array([[places[factor] for factor in factors[m]] for m in group])
                left = builder.take(variables, positions[:, 0])
                right = left if is_square else builder.take(variables, positions[:, 1])
                places |= {m: variables.size + number for number, m in enumerate(group)}
                variables = builder.flat([variables, builder.product(left, right)])
        factors = {m: pair for m, pair in factors.items() if m not in places}
    return variables, places
