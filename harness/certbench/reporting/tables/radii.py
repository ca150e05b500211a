"""Compares bounds on radii, by the measures of Kuvshinov and Günnemann's QPRel paper."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, median, median_high

from certbench.errors import InputError, suggestion
from certbench.problem.row import Contents, Row
from certbench.problem.verdict import Verdict
from certbench.reporting.outcomes import count_verdicts, rounded_away
from certbench.store.reading import Results
from certbench.text import grouped


@dataclass(frozen=True)
class RadiusStanding:
    """One verifier's. The counts from `bounded` to `misclassified` add up to `instances`."""

    norm: str = ""
    instances: int = 0
    bounded: int = 0
    unknown: int = 0
    timeouts: int = 0
    errors: int = 0
    wrong: int = 0
    misclassified: int = 0
    witnesses: int = 0
    mean_lower: float | None = None
    mean_upper: float | None = None  # over its witnesses
    half_certified_epsilon: float | None = None
    lower_over_best_upper: float | None = None
    relative_to: str | None = None
    median_relative_difference: float | None = None
    seconds: float = 0.0
    rounding_conflicts: int = 0  # among the unknown


RadiusRanking = Mapping[str, RadiusStanding]  # by verifier, best first


def rank_radii(results: Results, relative_to: str | None) -> dict[str, RadiusRanking]:
    """By benchmark. There is no overall ranking, since radii have each benchmark's own scale."""
    rows = [row for row in results.rows if row.radius_norm]
    verifiers = dict.fromkeys(row.verifier for row in rows)
    if relative_to is not None and relative_to not in verifiers:
        hint = suggestion(relative_to, verifiers) if rows else "nor has any verifier"
        raise InputError(f"--relative-to: {relative_to!r} has no results on radii: {hint}")
    rankings: dict[str, RadiusRanking] = {}
    for benchmark, shared in grouped(rows, lambda row: row.benchmark).items():
        by_verifier = grouped(shared, lambda row: row.verifier)
        reference = {
            row.contents: row.proved_radius for row in by_verifier.get(relative_to or "", ())
        }
        standings = {
            name: _standing(own, results, relative_to, reference)
            for name, own in by_verifier.items()
        }
        rankings[benchmark] = dict(sorted(standings.items(), key=lambda entry: _place(entry[1])))
    return rankings


def _place(own: RadiusStanding) -> tuple[float, ...]:
    return own.wrong, -(own.mean_lower or 0), own.mean_upper or math.inf, own.seconds


def _standing(
    rows: Sequence[Row],
    results: Results,
    relative_to: str | None,
    reference: Mapping[Contents, float],
) -> RadiusStanding:
    verdicts = count_verdicts(rows)
    apart = (Verdict.BOUNDED, Verdict.UNKNOWN, Verdict.TIMEOUT, Verdict.MISCLASSIFIED)
    lowers = [(r.contents, r.proved_radius) for r in rows if r.verdict is not Verdict.MISCLASSIFIED]
    uppers = [row.radius_upper for row in rows if row.radius_upper is not None]
    brackets = [
        (low, results.upper_bounds[at].distance) for at, low in lowers if at in results.upper_bounds
    ]
    best_uppers = sum(upper for _, upper in brackets)
    differences = [_relative(low, reference[at]) for at, low in lowers if at in reference]
    difference = median(differences) if differences else math.inf
    return RadiusStanding(
        norm=rows[0].radius_norm,
        instances=len(rows),
        bounded=verdicts[Verdict.BOUNDED],
        unknown=verdicts[Verdict.UNKNOWN],
        timeouts=verdicts[Verdict.TIMEOUT],
        errors=sum(count for verdict, count in verdicts.items() if verdict not in apart),
        wrong=len(rows) - verdicts.total(),
        misclassified=verdicts[Verdict.MISCLASSIFIED],
        witnesses=len(uppers),
        mean_lower=fmean(low for _, low in lowers) if lowers else None,
        mean_upper=fmean(uppers) if uppers else None,
        half_certified_epsilon=median_high(low for _, low in lowers) if lowers else None,
        lower_over_best_upper=(
            sum(low for low, _ in brackets) / best_uppers if best_uppers else None
        ),
        relative_to=relative_to,
        median_relative_difference=difference if difference < math.inf else None,
        seconds=round(sum(row.seconds for row in rows), 4),
        rounding_conflicts=sum(map(rounded_away, rows)),
    )


def _relative(own: float, reference: float) -> float:
    if not reference:
        return math.inf if own else 0.0
    return (own - reference) / reference
