"""Reads finished or unfinished runs."""

import io
import os
import warnings
from dataclasses import dataclass
from typing import Any, Literal

from certbench.api.arguments import AnyPath, as_path, chosen_writer
from certbench.errors import InputError
from certbench.formats.vnncomp.rules import read_rules
from certbench.reporting.exports.writing import record
from certbench.reporting.tables.leaderboard import build_leaderboard
from certbench.reporting.tables.notes import completeness
from certbench.reporting.tables.scoreboard import build_scoreboard
from certbench.reporting.tables.sheets import Board, lay_out
from certbench.reporting.tables.writers import WRITERS
from certbench.store.merging import read_runs
from certbench.store.reading import Results


@dataclass(frozen=True, repr=False)
class Standings:
    """A leaderboard. It prints as a table, in a notebook too."""

    board: Board

    @property
    def rows(self) -> list[dict[str, Any]]:
        return list(lay_out(self.board).records)

    @property
    def notes(self) -> list[str]:
        return list(self.board.notes)

    def text(self, form: Literal["table", "markdown", "csv", "json", "latex"] = "table") -> str:
        chosen_writer(form, WRITERS)(self.board, text := io.StringIO())
        return text.getvalue()

    def __repr__(self) -> str:
        return self.text().rstrip()

    def _repr_markdown_(self) -> str:
        return self.text("markdown")


def load(folder: AnyPath, *more: AnyPath) -> list[dict[str, Any]]:
    """The rows of one or more runs, with the fields of an export, for `pandas.DataFrame`."""
    results = _read(folder, *more)
    if results.pending or results.outdated:
        warnings.warn(" ".join(completeness(results)), stacklevel=2)
    return [record(row) for row in results.rows]


def leaderboard(
    folder: AnyPath, *more: AnyPath, rules: AnyPath | None = None, relative_to: str | None = None
) -> Standings:
    """Rank the verifiers of one or more runs, by their counts or by a competition's rules."""
    if rules is None:
        return Standings(build_leaderboard(_read(folder, *more), relative_to))
    if relative_to is not None:
        raise InputError("--relative-to compares radii, which --rules does not score")
    chosen = read_rules(os.fspath(rules))
    return Standings(build_scoreboard(_read(folder, *more), chosen))


def _read(*folders: AnyPath) -> Results:
    return read_runs([as_path(folder) for folder in folders])
