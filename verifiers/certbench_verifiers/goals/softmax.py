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
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from certbench.sdk import Inequality, Network, final_softmax
from certbench_verifiers.goals.normal_form import Clause, as_difference, check_table
from certbench_verifiers.operations.opaque import OpaqueNetwork

# The logarithm does not underflow. A greater depth would only ask for a greater lead.
_LOG_SOFTMAX_DEPTH = 1000.0

_Order = tuple[int, int]  # two variables, of which the first is at most the second


@dataclass(frozen=True)
class Softmax:
    network: Network  # with no other output
    variables: range  # the numbers of its results
    unit_roundoff: float
    depth: float  # no result underflows whose logit is within this of the largest

    @property
    def lead(self) -> float:
        """By how much the largest logit has to lead, for its result to be the largest alone."""
        return 4 * self.unit_roundoff * 16

    def _order(self, row: Inequality) -> _Order | None:
        order = None if row.limit else as_difference(row)
        return order if order and all(side in self.variables for side in order) else None

    def only_compares(self, rows: Sequence[Inequality]) -> bool:
        return all(map(self._order, rows))

    def on_logits(self, clauses: Sequence[Clause]) -> list[Clause]:
        """Clauses of which one holds wherever the runtime meets one of these.

        These must say no more of the results than which of two is the larger.
        """
        rows = {row for clause in clauses for row in clause}
        orders = {row: order for row in rows if (order := self._order(row))}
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
            others, shifted = tuple(row for row in clause if row not in orders), []
            for row in clause:
                if order := orders.get(row):
                    is_at_top = order[0] in winners or order[1] in tops
                    lead = self.lead if is_at_top else deep_lead
                    shifted.append(replace(row, limit=Fraction(lead), strict=False))
                    if not is_at_top:
                        tails[others, order[0]] = None
            posed.append((*others, *shifted))
        check_table(len(tails) * len(self.variables), len(self.variables))
        return posed + [
            (*others, self._far_below(low, high))
            for others, low in tails
            for high in self.variables
            if high != low
        ]

    def _against_all(self, orders: set[_Order], side: int) -> set[int]:
        """The outputs that stand on this side of a comparison with every other."""
        counts = Counter(order[side] for order in orders)
        return {output for output, count in counts.items() if count == len(self.variables) - 1}

    def _far_below(self, low: int, high: int) -> Inequality:
        terms = sorted([((low,), Fraction(1)), ((high,), Fraction(-1))])
        return Inequality(tuple(terms), Fraction(-self.depth))


def softmax_of(network: Network, first: int = 0) -> Softmax | None:
    """The final softmax, if the network has one. Its results are numbered from `first`."""
    if (node := final_softmax(network)) is None:
        return None
    numbers, size = np.finfo(network.outputs[0].element_type), network.output_size
    # The sum is at most the size, so a result stays a normal number, with a factor of e to spare.
    depth = -math.log(numbers.tiny) - math.log(size) - 1
    is_log = node.op_type == "LogSoftmax"
    depth = _LOG_SOFTMAX_DEPTH if is_log else depth
    return Softmax(network, range(first, first + size), float(numbers.eps) / 2, depth)


def _softmaxes(network: Network, first: int) -> Iterator[Softmax]:
    """Those that give a whole output tensor, whatever stands beside it."""
    if len(network.outputs) == 1:
        yield from filter(None, [softmax_of(network, first)])
    elif not isinstance(network, OpaqueNetwork):
        for port in network.outputs:
            yield from filter(None, [softmax_of(replace(network, outputs=(port,)), first)])
            first += port.size


Skipped = tuple[Softmax | None, ...]  # for each network, the softmax whose logits stand in for it


class Logits:
    """Finds the clauses that need nothing of a network but the order of a softmax's results."""

    def __init__(self, networks: Sequence[Network], first: int) -> None:
        self._networks: list[tuple[range, list[Softmax]]] = []
        for network in networks:
            outputs = range(first, first + network.output_size)
            self._networks.append((outputs, list(_softmaxes(network, first))))
            first = outputs.stop

    def sorted_out(self, clauses: list[Clause]) -> dict[Skipped, list[Clause]]:
        """The clauses, on logits where they can be, by the softmaxes that they leave out."""
        if not any(softmaxes for _, softmaxes in self._networks):
            return {(None,) * len(self._networks): clauses}
        groups: dict[Skipped, list[Clause]] = {}
        for clause in clauses:
            groups.setdefault(tuple(self._skipped(clause)), []).append(clause)
        for skipped in groups:
            for softmax in filter(None, skipped):
                groups[skipped] = softmax.on_logits(groups[skipped])
        return groups

    def _skipped(self, clause: Clause) -> Iterator[Softmax | None]:
        for outputs, softmaxes in self._networks:
            rows = [row for row in clause if any(v in outputs for m, _ in row.terms for v in m)]
            yield next((own for own in softmaxes if rows and own.only_compares(rows)), None)
