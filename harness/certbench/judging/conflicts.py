"""Finds the certificates that a replayed witness proves false."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from types import MappingProxyType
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
    rows: Iterable[Row],
    falsifiers: Mapping[Contents, str],
    nearest: Mapping[Contents, Nearest],
    rounding: Mapping[Contents, str] = MappingProxyType({}),
) -> list[Row]:
    """Mark each `unsat` for which some verifier gave a valid witness, and each bound above one.

    `rounding` names those whose witness works only through the runtime's rounding. It takes away
    the certificate, but shows no fault in a proof about real numbers.
    """

    def marked(row: Row) -> Row:
        contents = row.contents
        if contents in falsifiers and row.verdict is Verdict.UNSAT:
            return replace(row, contradicted_by=falsifiers[contents])
        if contents in rounding and _proved(row):
            return replace(row, rounding_conflict=rounding[contents])
        best = nearest.get(contents)
        if best and (row.radius_lower or 0) > best.distance:
            if rounding.get(contents) == best.verifier:
                return replace(row, rounding_conflict=best.verifier)
            return replace(row, contradicted_by=best.verifier)
        return row

    return list(map(marked, rows))


def _proved(row: Row) -> bool:
    """The harness does not accept an `unsat` that its own probe breaks, but it was claimed."""
    return row.answer is Verdict.UNSAT and row.verdict is not Verdict.TIMEOUT
