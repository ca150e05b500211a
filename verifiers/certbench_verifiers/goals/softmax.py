"""Turns comparisons of a final softmax's results into ones of its logits, rounding included.

In real numbers a softmax keeps order. The runtime computes exp(z − max z) / sum, or for the
logarithm z − max z − log(sum), and can lose the order of two logits in two ways:

- They are close. With unit roundoff u, and both within d of the largest logit, the subtractions
  err by u·(4d + 2·log n) at most between them, and exp and the division by 17u each. So a lead of
  4u·(d + 16) survives.
- They are both so far below the largest that their results underflow.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from certbench.sdk import Inequality, Network, final_softmax
from certbench_verifiers.goals.normal_form import Clause, check_table

# The logarithm does not underflow. A greater depth would only ask for a greater lead.
_LOG_SOFTMAX_DEPTH = 1000.0

_Order = tuple[int, int]  # two variables, of which the first is at most the second


@dataclass(frozen=True)
class Softmax:
    size: int
    unit_roundoff: float
    depth: float  # no result underflows whose logit is within this of the largest

    @property
    def lead(self) -> float:
        """By how much the largest logit has to lead, for its result to be the largest alone."""
        return 4 * self.unit_roundoff * 16

    def on_logits(self, clauses: Sequence[Clause], inputs: int) -> list[Clause] | None:
        """Clauses of which one holds wherever the runtime meets one of these.

        None if these say more of the outputs than which of two is the larger.
        """
        orders: dict[Inequality, _Order] = {}
        for row in {row for clause in clauses for row in clause}:
            signs = {factor: variable for (variable,), factor in row.terms}
            if all(variable < inputs for (variable,), _ in row.terms):
                continue
            if len(row.terms) != 2 or set(signs) != {1, -1} or row.limit:
                return None
            if min(signs.values()) < inputs:
                return None
            orders[row] = signs[Fraction(1)], signs[Fraction(-1)]
        # An output that has a clause for each rival is proved the largest, or the proof fails.
        alone = {
            orders[clause[0]] for clause in clauses if len(clause) == 1 and clause[0] in orders
        }
        winners = self._against_all(alone, 0)
        deep_lead = self.lead + 4 * self.unit_roundoff * self.depth
        posed: list[Clause] = []
        tails: dict[tuple[Clause, int], None] = {}
        for clause in clauses:
            # So is one that the clause itself puts above all others, wherever the clause holds.
            tops = self._against_all({orders[row] for row in clause if row in orders}, 1)
            on_inputs, shifted = tuple(row for row in clause if row not in orders), []
            for row in clause:
                if order := orders.get(row):
                    is_at_top = order[0] in winners or order[1] in tops
                    lead = self.lead if is_at_top else deep_lead
                    shifted.append(replace(row, limit=Fraction(lead), strict=False))
                    if not is_at_top:
                        tails[on_inputs, order[0]] = None
            posed.append((*on_inputs, *shifted))
        check_table(len(tails) * self.size, self.size)
        return posed + [
            (*on_inputs, self._far_below(low, high))
            for on_inputs, low in tails
            for high in range(inputs, inputs + self.size)
            if high != low
        ]

    def _against_all(self, orders: set[_Order], side: int) -> set[int]:
        """The outputs that stand on this side of a comparison with every other."""
        counts = Counter(order[side] for order in orders)
        return {output for output, count in counts.items() if count == self.size - 1}

    def _far_below(self, low: int, high: int) -> Inequality:
        terms = sorted([((low,), Fraction(1)), ((high,), Fraction(-1))])
        return Inequality(tuple(terms), Fraction(-self.depth))


def softmax_of(network: Network) -> Softmax | None:
    """The final softmax, if the network has one."""
    if (node := final_softmax(network)) is None:
        return None
    numbers, size = np.finfo(network.outputs[0].element_type), network.output_size
    # The sum is at most the size, so a result stays a normal number, with a factor of e to spare.
    depth = -math.log(numbers.tiny) - math.log(size) - 1
    is_log = node.op_type == "LogSoftmax"
    return Softmax(size, float(numbers.eps) / 2, _LOG_SOFTMAX_DEPTH if is_log else depth)
