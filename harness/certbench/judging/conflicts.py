"""Finds the certificates that a replayed witness proves false."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from certbench.problem.row import Contents, Row
from certbench.problem.verdict import Verdict


class Nearest(NamedTuple):
    """The best known upper bound on a radius, and whose witness it is."""

    distance: float
    verifier: str


def nearest_of(found: Iterable[tuple[Contents, Nearest]]) -> dict[Contents, Nearest]:
    return dict(sorted(found, reverse=True))  # the last for each key stays


def mark_wrong(
    rows: Iterable[Row], falsifiers: Mapping[Contents, str], nearest: Mapping[Contents, Nearest]
) -> list[Row]:
    """Mark each `unsat` for which some verifier gave a valid witness, and each bound above one."""

    def marked(row: Row) -> Row:
        if row.verdict is Verdict.UNSAT and row.contents in falsifiers:
            return replace(row, contradicted_by=falsifiers[row.contents])
        best = nearest.get(row.contents)
        if best and (row.radius_lower or 0) > best.distance:
            return replace(row, contradicted_by=best.verifier)
        return row

    return list(map(marked, rows))
