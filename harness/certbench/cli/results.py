"""`certbench leaderboard` and `certbench export`."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from certbench.cli.shared import tell
from certbench.errors import InputError
from certbench.reporting.text import counted


class TableFormat(StrEnum):
    TABLE = "table"
    MARKDOWN = "markdown"
    CSV = "csv"
    JSON = "json"


class ExportFormat(StrEnum):
    JSONL = "jsonl"
    CSV = "csv"


def leaderboard(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Folders of runs.")],
    form: Annotated[TableFormat, typer.Option("--format")] = TableFormat.TABLE,
) -> None:
    """Rank the verifiers of one or more runs."""
    from certbench.reporting.leaderboard import build_leaderboard
    from certbench.reporting.tables import WRITERS
    from certbench.store.reading import read_runs

    WRITERS[form](build_leaderboard(read_runs(folders)), sys.stdout)


def export(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run's folder.")],
    form: Annotated[ExportFormat, typer.Option("--format")] = ExportFormat.JSONL,
    witnesses: Annotated[
        bool, typer.Option("--witnesses", help="Add each witness's inputs and outputs (jsonl).")
    ] = False,
) -> None:
    """Print every row of a run, sorted."""
    from certbench.reporting.export import export_csv, export_jsonl
    from certbench.store.reading import read_run, read_witnesses

    if witnesses and form is not ExportFormat.JSONL:
        raise InputError("--witnesses needs --format jsonl")
    results = read_run(folder)
    if form is ExportFormat.CSV:
        export_csv(results.rows, sys.stdout)
    else:
        export_jsonl(results.rows, sys.stdout, read_witnesses(folder) if witnesses else None)
    if results.pending:
        tell(f"Partial run: {counted(len(results.pending), 'job')} still to finish.")
