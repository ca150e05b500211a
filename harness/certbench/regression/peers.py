"""What all the verifiers of a run, taken together, found about each instance."""

import math
from collections.abc import Sequence

from certbench.problem.row import Place, Row
from certbench.problem.verdict import Verdict


class Peers:
    def __init__(self, rows: Sequence[Row]) -> None:
        self._certified = {row.place for row in rows if row.certified}
        self._nearest: dict[Place, float] = {}
        for row in rows:
            self._nearest[row.place] = min(self.nearest(row), _distance(row))

    def certify(self, row: Row) -> bool:
        return row.place in self._certified

    def nearest(self, row: Row) -> float:
        """The distance of the nearest witness, if any. It is 0 where the question is no radius."""
        return self._nearest.get(row.place, math.inf)


def falsifies(row: Row) -> bool:
    return (row.verdict is Verdict.SAT and not row.wrong) or row.radius_upper is not None


def upper_bound(row: Row) -> float:
    return math.inf if row.radius_upper is None else row.radius_upper


def _distance(row: Row) -> float:
    if row.verdict is Verdict.MISCLASSIFIED:
        return 0.0
    if row.radius_norm:
        return upper_bound(row)
    return 0.0 if falsifies(row) or row.replays else math.inf  # even a late witness shows it
