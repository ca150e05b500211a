"""Finds the certificates that a replayed witness proves false."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from certbench.problem.row import Contents, Row
from certbench.problem.verdict import Verdict


def mark_wrong(rows: Iterable[Row], falsifiers: Mapping[Contents, str]) -> list[Row]:
    """Mark each `unsat` on an instance for which some verifier gave a valid witness."""
    return [
        replace(row, contradicted_by=falsifiers[row.contents])
        if row.verdict is Verdict.UNSAT and row.contents in falsifiers
        else row
        for row in rows
    ]
