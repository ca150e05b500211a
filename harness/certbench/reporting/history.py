"""Certification rates and radii across commits, from a folder of exports."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from certbench.errors import InputError
from certbench.reporting.exports.reading import read_export
from certbench.reporting.tables.leaderboard import build_leaderboard
from certbench.reporting.tables.radii import rank_radii
from certbench.reporting.tables.sheets import Column, rankings
from certbench.store.reading import Results


@dataclass(frozen=True)
class Reading:
    value: float | None
    text: str


@dataclass(frozen=True)
class Trend:
    """One benchmark's figure, for each verifier and then each export that has it."""

    title: str
    norm: str  # of the mean certified radius; "" if the figure is the certification rate
    exports: Sequence[str]
    readings: dict[str, dict[str, Reading]]

    def columns(self) -> list[Column]:
        def cells(own: Mapping[str, Reading]) -> list[str]:
            return [own[export].text if export in own else "-" for export in self.exports]

        return [
            ["export", *self.exports],
            *([verifier, *cells(own)] for verifier, own in self.readings.items()),
        ]


def read_history(folder: Path) -> list[Trend]:
    if not folder.is_dir():
        raise InputError(f"{folder}: the history must be a folder of .jsonl exports")
    paths = sorted(folder.glob("[!.]*.jsonl"), key=_natural)
    if not paths:
        raise InputError(f"{folder}: it has no .jsonl exports to make a history from")
    exports = [path.stem for path in paths]
    trends: dict[tuple[str, str], Trend] = {}

    def add(title: str, norm: str, verifier: str, export: str, reading: Reading) -> None:
        trend = trends.setdefault((title, norm), Trend(title, norm, exports, {}))
        trend.readings.setdefault(verifier, {})[export] = reading

    for path in paths:
        exported = read_export(path)
        # A row that was due to be redone is about an earlier network or verifier.
        results = Results([row for row in exported.rows if row.key not in exported.pending])
        decisions = Results([row for row in results.rows if not row.radius_norm])
        for title, ranking in rankings(build_leaderboard(decisions)):
            for verifier, own in ranking.items():
                rate = own.rates["certification_rate"]
                add(title, "", verifier, path.stem, Reading(rate.share, str(rate)))
        for title, radii in rank_radii(results, None).items():
            for verifier, bounds in radii.items():
                mean, count = bounds.mean_lower, bounds.instances - bounds.misclassified
                text = "-" if mean is None else f"{mean:.4g} (n = {count:,})"
                add(title, bounds.norm, verifier, path.stem, Reading(mean, text))
    return sorted(trends.values(), key=lambda trend: (trend.title != "Overall", trend.title))


def _natural(path: Path) -> list[str]:
    """By name, with 9 before 10."""
    return [part.zfill(64) if part.isdigit() else part for part in re.split(r"(\d+)", path.stem)]
